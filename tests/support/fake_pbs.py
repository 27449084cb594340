"""A strict stand-in for Torque and PBS Pro, which cannot be installed here. It runs jobs on this machine.

It is called as qsub, qstat, qdel, qselect or pbsnodes, and rejects what the manuals reject. Its folder holds `dialect`,
and files that switch faults on.
"""

import contextlib
import getopt
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

NODES = {"s1": ("idc001skl", "intel-hd-530"), "s2": ("idc001skl", "intel-hd-530"), "x1": ("idc007xv5", "xeon")}


def install(folder, dialect):
    (folder / "jobs").mkdir(parents=True)
    (folder / "dialect").write_text(dialect)
    for name in ("qsub", "qstat", "qdel", "qselect", "pbsnodes"):
        (folder / name).write_text(f'#!/bin/sh\nexec {sys.executable} -IS {__file__} {folder} {name} "$@"\n')
        (folder / name).chmod(0o755)


class Server:
    def __init__(self, folder):
        self.folder, self.torque = folder, (folder / "dialect").read_text() == "torque"

    def fault(self, name):
        return (self.folder / name).read_text() or "on" if (self.folder / name).exists() else None

    def jobs(self):
        return {path.stem: json.loads(path.read_text()) for path in (self.folder / "jobs").glob("*.json")}

    def is_running(self, job):
        with contextlib.suppress(OSError):
            return bool(job["pid"] and Path(f"/proc/{job['pid']}/cmdline").read_bytes())
        return False

    def pbsnodes(self, words):
        assert words == ["-a"]
        for name, properties in NODES.items():
            lines = [
                "state = free",
                "np = 2",
                f"properties = {','.join(properties)}",
                "status = ncpus=2,physmem=8388608kb",
            ]
            if not self.torque:
                has = {"host": name, "ncpus": 2, "mem": "8gb", "kind": ",".join(properties)}
                lines = ["state = free", *(f"resources_available.{key} = {value}" for key, value in has.items())]
            print(name, *lines, sep="\n     ", end="\n\n")

    def check_resources(self, text):
        properties = "|".join(each for node in NODES.values() for each in node)
        if self.torque:
            allowed = rf"nodes=(1(:({properties}))*|{'|'.join(NODES)}):ppn=[12]|mem=\d+gb"
        else:
            which = rf":kind=({properties})|:vnode=({'|'.join(NODES)})"
            allowed = rf"select=1:ncpus=[12]({which})?(:mem=\d+[mg]b)?|place=exclhost"
        if not re.fullmatch(rf"{allowed}|walltime=\d+:\d\d:\d\d", text):
            torque = "submit error (Job rejected by all possible destinations (check syntax, queue resources, ...))"
            sys.exit(f"qsub: {torque if self.torque else 'Unknown resource'}")

    def qsub(self, words):
        if words == ["--version"]:
            return print("Version: 6.1.2", file=sys.stderr) if self.torque else print("pbs_version = 23.06.06")
        pairs, (script,) = getopt.getopt(words, "A:j:l:N:o:q:r:S:" + "d:F:n" * self.torque)
        options = dict(pairs)
        assert re.fullmatch(r"[A-Za-z]\S{0,14}", options["-N"])
        assert options["-j"] in ("oe", "eo", "n")
        assert options["-r"] in ("y", "n")
        if b"\r" in Path(script).read_bytes():
            sys.exit("qsub: script is written in DOS/Windows text format")
        for flag, value in pairs:
            if flag == "-l":
                self.check_resources(value)
        if self.fault("reject"):
            sys.exit(self.fault("reject"))
        if options.get("-q", "batch") != "batch":
            sys.exit("qsub: Unknown queue")
        if sum(map(self.is_running, self.jobs().values())) >= int(self.fault("limit") or 99):
            limit = "submit error (Maximum number of jobs already in queue for user)"
            sys.exit(f"qsub: {limit if self.torque else 'would exceed queue generic per-user limit'}")
        quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
        # A job starts in the home folder, with little of the environment that it was submitted from.
        how = {"cwd": Path.home(), "env": {"PATH": os.defpath}, "start_new_session": True, **quiet}
        pid = None if self.fault("hold") else subprocess.Popen([options["-S"], script], **how).pid
        number = len(self.jobs()) + 1
        (self.folder / f"jobs/{number}.json").write_text(
            json.dumps({"name": options["-N"], "pid": pid, "words": words})
        )
        if self.fault("lose_reply"):
            (self.folder / "lose_reply").unlink()
            sys.exit("qsub: End of File")
        return print(f"{number}.server.example")

    def qstat(self, words):
        if words == ["-Bf"]:
            return print("Server: server.example\n    default_queue = batch")
        if words == ["-Qf"]:
            return print("Queue: batch\n    queue_type = Execution\n    resources_max.mem = 6gb")
        pairs, ids = getopt.getopt(words, "fx")
        history, unknown = ("-x", "") in pairs, False
        assert not (history and self.torque), "that would print XML"
        if history and self.fault("no_history"):
            sys.exit("qstat: PBS is not configured to maintain job history")
        with (self.folder / "queries").open("a") as log:
            print(*ids, file=log)
        for job_id in ids:
            job = self.jobs()[job_id.partition(".")[0]]
            over = self.fault("exit") or (job["pid"] and not self.is_running(job) and "0")
            if over and (self.fault("forget") or not (self.torque or history)):
                print(f"qstat: Unknown Job Id {job_id}", file=sys.stderr)
                unknown = True
                continue
            state = ("C" if self.torque else "F") if over else "R" if job["pid"] else "Q"
            lines = [f"job_state = {state}", "Variable_List = PATH=/usr/lo\n\tcal/bin"]
            lines += [f"{'exit' if self.torque else 'Exit'}_status = {over}"] if over else []
            lines += [f"comment = {self.fault('comment')}"] if self.fault("comment") else []
            print(f"Job Id: {job_id}", *lines, sep="\n    ", end="\n\n")
        sys.exit(153 * unknown)

    def qselect(self, words):
        assert words[0] == "-N"
        print(*(f"{number}.server.example" for number, job in self.jobs().items() if job["name"] == words[1]), sep="\n")

    def qdel(self, words):
        job = self.jobs()[words[0].partition(".")[0]]
        (self.folder / "deleted").write_text(words[0])
        if self.is_running(job):
            os.killpg(job["pid"], signal.SIGKILL)


if __name__ == "__main__":
    server = Server(Path(sys.argv[1]))
    if server.fault("silent") and sys.argv[3:] != ["--version"]:
        sys.exit(f"{sys.argv[2]}: cannot connect to server server.example (errno=111) Connection refused")
    getattr(server, sys.argv[2])(sys.argv[3:])
