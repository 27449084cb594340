// The views of the widgets in scripted.py. table.js and explorer.js come before this file.

const PIECE_BYTES = 4 << 20;

function request(model, message, buffers = []) {
  return new Promise(resolve => {
    const answered = (reply, parts) => { model.off("msg:custom", answered); resolve({reply, parts}); };
    model.on("msg:custom", answered);
    model.send(message, undefined, buffers);
  });
}

const decoded = part => new TextDecoder().decode(part);

const views = {
  async Explorer(model, host) {
    host.append(element("div", {className: "nbp-quiet"}, "The charts come from the kernel, once it is free."));
    const {parts: [content, library]} = await request(model, {needs_plotly: !globalThis.nbprofilePlotly});
    if (!globalThis.nbprofilePlotly) {
      const loaded = {exports: {}};
      new Function("module", "exports", "define", decoded(library))(loaded, loaded.exports, undefined);
      globalThis.nbprofilePlotly = loaded.exports;
    }
    explore(host, JSON.parse(decoded(content)), globalThis.nbprofilePlotly);
  },

  async TickTable(model, host) {
    const picked = rows => { model.set("ticked", rows); model.save_changes(); };
    const {parts: [content]} = await request(model, {});
    host.append(dataTable(JSON.parse(decoded(content)), {ticked: model.get("ticked"), picked, noun: "runs"}).element);
  },

  Question(model, host) {
    const input = element("input", {type: model.get("secret") ? "password" : "text", className: "nbp-control", autocomplete: "off"});
    const onsubmit = event => {
      event.preventDefault();
      const answer = input.value;
      input.value = "";
      model.send({answer});
    };
    host.append(element("form", {className: "nbp-question", onsubmit},
      element("label", {}, element("div", {}, model.get("question")), input),
      element("button", {className: "nbp-control"}, "Answer")));
    requestAnimationFrame(() => input.focus());
  },

  Upload(model, host) {
    const status = element("span", {className: "nbp-quiet"}, "Choose a model together with its weights files.");
    const input = element("input", {type: "file", multiple: true, hidden: true, onchange: upload});
    const choose = element("button", {className: "nbp-control", onclick: () => input.click()}, "Choose files…");
    async function upload() {
      const chosen = [...input.files], pieces = [];
      for (const file of chosen) {
        for (let start = 0; start < (file.size || 1); start += PIECE_BYTES) pieces.push([file, start]);
      }
      let trouble;
      choose.disabled = true;
      for (const [at, [file, start]] of pieces.entries()) {
        status.textContent = `Uploading ${file.name}: ${Math.round(100 * at / pieces.length)}%`;
        const bytes = await file.slice(start, start + PIECE_BYTES).arrayBuffer();
        const {reply} = await request(model, {name: file.name, first: !at, last: at === pieces.length - 1}, [bytes]);
        if ((trouble = reply.error)) break;
      }
      status.textContent = trouble || chosen.map(file => file.name).join(", ");
      choose.disabled = false;
      input.value = "";
    }
    host.append(element("div", {className: "nbp-row"}, choose, status, input));
  },
};

export default {
  // Not awaited: while the kernel is busy, the rest of the dashboard must still appear.
  render({model, el}) { views[model.get("kind")](model, el); },
};
