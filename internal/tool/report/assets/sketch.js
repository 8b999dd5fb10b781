// @ts-check
// A view of a point between the moments that are kept, made from the lives. It has the buffers
// and their holders, but no segments and no callers.

const sketchedHolders = 15;

/**
 * @param {Lives} lives
 * @param {number[]} live The buffers of the point.
 * @param {number} point
 * @returns {View}
 */
function sketchView(lives, live, point) {
  const { table, line, numbers } = lives;
  const names = live.map((life) => {
    if (!table.traced) return lives.site(life) ?? "(no stack recorded)";
    return `${lives.site(life) ? "growable buffers" : `buffers of ${formatSize(table.size[life])}`}${line.stepped ? ` from step ${table.step[life]}` : ""}`;
  });
  const size = live.map((life) => table.size[life]);
  /** @type {Map<string, Holder>} */
  const byName = new Map();
  names.forEach((name, i) => {
    const { bytes = 0, blocks = 0 } = byName.get(name) ?? {};
    byName.set(name, { name, bytes: bytes + size[i], blocks: blocks + 1 });
  });
  const holders = [...byName.values()].sort((a, b) => b.bytes - a.bytes);
  const ranks = new Map(holders.map(({ name }, i) => [name, i + 1]));
  const [sites, site] = [[...ranks.keys()], names.map((name) => ranks.get(name) ?? 0)];
  /** @type {(list: Holder[], field: "bytes" | "blocks") => number} */
  const total = (list, field) => list.reduce((sum, holder) => sum + holder[field], 0);
  const rest = holders.splice(sketchedHolders);
  if (rest.length) holders.push({ name: countOf(rest.length, "other"), bytes: total(rest, "bytes"), blocks: total(rest, "blocks"), rest: true });

  const [bytes, none] = [total(holders, "bytes"), live.map(() => 0)];
  const holder = site.map((rank) => Math.min(rank, sketchedHolders + 1));
  return {
    sketch: true,
    roomy: line.stopped > 0 && point >= line.stopped,
    reserved: line.reserved[Math.floor(point / line.width)],
    live: bytes,
    active: bytes,
    onHost: 0,
    asleep: 0,
    segmentCount: 0,
    holders,
    sites,
    pieces: { size, holder, site, life: live.map((life) => numbers[life]), idle: none, pending: none, slack: none, blocks: none, holders: none, gap: none },
  };
}
