// In a report, all that there is comes with the page: see embedded.py.

const place = document.getElementById("timeline");
const packed = Uint8Array.from(atob(place.dataset.scenes), (letter) => letter.charCodeAt(0));
const inflated = new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate")));
const { outline, scene, groups } = unpack(new Uint8Array(await inflated.arrayBuffer()));

const source = {
  outline,
  opening: groups ?? scene,
  detail: scene.detail,
  holds: (from, to) => !scene.detail || (from >= scene.detail[0] && to <= scene.detail[1]),
  scene: ({ group }) => (group ? groups : scene),
  find(layer, column, values) {
    const [table, wanted] = [scene.layers[layer]?.items, new Set(values)];
    return { items: table?.items(layer, (row) => wanted.has(table.columns[column][row])) ?? [], whole: Boolean(table) };
  },
};
place.closest("section").hidden = false;
new Timeline(place, source, outline.working);
