// In a notebook, widget.py answers.

// JupyterLab does much for each message to the kernel, so `time_ns` is sent only when the view has come to rest.
const SETTLED_MS = 600;

const bytesOf = (view) => new Uint8Array(view.buffer ?? view, view.byteOffset ?? 0, view.byteLength);

function render({ model, el }) {
  const { outline, scene: opening } = unpack(bytesOf(model.get("_opening")));
  // Every view of the widget hears every answer.
  const [waiting, prefix] = [new Map(), Math.random().toString(36)];
  let asked = 0;
  const ask = (question) =>
    new Promise((resolve, reject) => {
      const id = `${prefix}-${asked++}`;
      waiting.set(id, { resolve, reject });
      model.send({ id, ...question });
    });
  const hear = ({ id, error }, buffers) => {
    if (error) waiting.get(id)?.reject(new Error(error));
    else waiting.get(id)?.resolve(unpack(bytesOf(buffers[0])));
    waiting.delete(id);
  };
  const source = {
    outline,
    opening,
    holds: () => true,
    scene: (scene) => ask({ scene }),
    async find(layer, column, values) {
      const { items, whole } = await ask({ find: { layer, column, values } });
      return { items: items.items(layer), whole };
    },
  };

  let [telling, told] = [null, null];
  const tell = (from, to) => {
    clearTimeout(telling);
    telling = setTimeout(() => {
      model.set("time_ns", (told = [Math.floor(from), Math.min(Math.ceil(to), outline.whole[1])]));
      model.save_changes();
    }, SETTLED_MS);
  };
  const timeline = new Timeline(el, source, model.get("time_ns"), tell);
  const follow = () => {
    if (`${model.get("time_ns")}` === `${told}`) return;
    told = null;
    timeline.show(...model.get("time_ns"), false);
  };
  model.on("msg:custom", hear);
  model.on("change:time_ns", follow);
  return () => {
    model.off("msg:custom", hear);
    model.off("change:time_ns", follow);
    clearTimeout(telling);
    timeline.close();
  };
}

export default { render };
