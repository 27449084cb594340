"""A job and its machine go through random sequences of events. No result is lost, and no state shown is false."""

import random
import warnings

import pytest

import nbprofile
from nbprofile import Error, machines
from tests.support.gated import restart

STEPS = 40


class Story:
    """Each event acts as a user would, and knows from the machine itself what must come of it."""

    def __init__(self, server, how, gated, chance):
        self._server, self._how, self._gated, self._chance = server, how, gated, chance
        self.is_up, self.name, self.script, self.job = True, "box", None, None
        # The status that each job has on the machine.
        self.truth = {}

    @property
    def is_running(self):
        return self.script is not None and self.script.is_running

    def events(self):
        events = [self.disconnect, self.restart, self.look, self.remove if self.name else self.add]
        events += [self.finish] * 2 if self.is_running else [self.submit] * 2 if self.name else []
        return events + [self.cancel] * bool(self.job) + [self.reconnect] * 2 * (not self.is_up)

    def submit(self):
        script = self._gated("echo weights > model.ckpt")
        if not self.is_up:
            with pytest.raises(Error, match="refused the connection"):
                nbprofile.submit(script.path, on=self.name)
            assert machines.list()["state"].tolist() == ["failed"]
            return
        self.script, self.job = script, nbprofile.submit(script.path, on=self.name)
        script.await_start()
        self.truth[self.job.id] = "running"
        assert machines.list()["state"].tolist() == ["available"]

    def finish(self):
        self.script.finish()
        self.truth[self.job.id] = "done"

    def disconnect(self):
        self.is_up = self.is_up and self._chance.random() < 0.3
        self._server.cut() if self.is_up else self._server.stop()

    def reconnect(self):
        self._server.start()
        self.is_up = True

    def restart(self):
        restart()
        self.job = self.job and next(job for job in nbprofile.jobs() if job == self.job)

    def cancel(self):
        was_running, refusal = self.is_running, None
        try:
            self.job.cancel()
        except Error as error:
            refusal = str(error)
        if refusal:
            assert not self.is_up
            assert "may still run" in refusal
            assert self.is_running == was_running
        elif was_running:
            self.script.await_end()
            self.truth[self.job.id] = "cancelled"

    def remove(self):
        if self.is_up and self.is_running:
            with pytest.raises(Error, match="is still going"):
                machines.remove(self.name)
            return
        with warnings.catch_warnings(record=True, action="always") as left:
            machines.remove(self.name)
        self.name = None
        assert machines.list().empty
        if self.is_up:
            assert not [str(each.message) for each in left if each.category is UserWarning]
            assert not list(self._server.home.glob(".nbprofile/jobs/*"))

    def add(self):
        self.name = self._chance.choice(["box", "other"])
        if self.is_up:
            machines.add(self.name, self._server.target, **self._how)
        else:
            with pytest.raises(Error, match="refused the connection"):
                machines.add(self.name, self._server.target, **self._how)
        assert machines.list()["state"].tolist() == ["available" if self.is_up else "failed"]

    def look(self):
        """A job's status is the machine's, or else it is an earlier one and says that it may be out of date."""
        jobs = nbprofile.jobs()
        assert {job.id for job in jobs} == set(self.truth)
        for job in jobs:
            status, unreached = job.status, job._dispatch.describe()["unreached"]
            if unreached:
                assert not self.is_up
                assert status in ("queued", "running", self.truth[job.id])
            else:
                assert status == self.truth[job.id]


@pytest.mark.parametrize("seed", [1, 5, 9, 13])
def test_no_result_is_lost_and_every_state_is_the_machines(box, how, gated, no_survey, seed):
    chance = random.Random(seed)
    story = Story(box, how, gated, chance)
    for _ in range(STEPS):
        event = chance.choice(story.events())
        print(event.__name__, "" if story.is_up else "(down)", story.name, list(story.truth.values()))
        event()
    story.reconnect()
    if story.is_running:
        story.finish()
    story.look()

    finished = [job for job in nbprofile.jobs() if story.truth[job.id] == "done"]
    assert len(nbprofile.history()) == len(finished) > 0
    for job in finished:
        (run,) = job.result().runs
        with open(f"{nbprofile.load(run.id).environment['output_folder']}/model.ckpt") as checkpoint:
            assert checkpoint.read() == "weights\n"
    if not story.name:
        story.add()
    story.remove()
