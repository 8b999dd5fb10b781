// @ts-check
// What the map says of a block.

/**
 * Returns the index of the largest idle block, or -1.
 * @param {View} view
 */
function largestIdle({ pieces: { size, idle, blocks } }) {
  return (size ?? []).reduce((best, _, i) => (!blocks[i] && idle[i] > (idle[best] ?? 0) ? i : best), -1);
}

/**
 * @param {View} view
 * @param {number} index Of a piece that is one block.
 */
function addressOf({ pieces: { size, gap }, segments = [] }, index) {
  const segment = /** @type {Segment} */ (segments.findLast(({ first }) => first <= index));
  let offset = -size[index];
  for (let i = segment.first; i <= index; i++) offset += gap[i] + size[i];
  return BigInt(segment.address) + BigInt(offset);
}

/**
 * Returns lines, of which the first is a heading.
 * @param {View} view
 * @param {number} index Of a piece.
 */
function describePiece(view, index) {
  const { pieces, segments = [], sites = [] } = view;
  const [size, idle, pending, slack] = [pieces.size, pieces.idle, pieces.pending, pieces.slack].map((list) => list[index]);
  if (pieces.blocks[index]) {
    const parts = Object.entries({ live: size - idle - pending, pending, idle }).filter(([, bytes]) => bytes > 0);
    return [`${formatSize(size)} in ${formatCount(pieces.blocks[index])} small blocks`, parts.map(([state, bytes]) => `${formatSize(bytes)} ${state}`).join(", ")];
  }
  const segment = /** @type {Segment} */ (segments.findLast(({ first }) => first <= index));
  const lines = [`${formatSize(size)} ${idle ? "idle" : pending ? "freed, and waiting for another stream" : "live"}`];
  if (formatSize(size - slack) !== formatSize(size)) lines.push(`${formatSize(size - slack)} requested`);
  if (pieces.site[index]) lines.push(sites[pieces.site[index] - 1]);
  if (idle && segment.pages && !segment.private) {
    const beside = [index > segment.first ? index - 1 : -1, segments.some(({ first }) => first === index + 1) ? -1 : index + 1];
    const names = new Set(beside.filter((i) => pieces.holder[i]).map((i) => sites[pieces.site[i] - 1] ?? "a block in use"));
    lines.push(`Emptying the cache unmaps its whole pages.${names.size ? ` A page that it shares is pinned by ${[...names].join(" or ")}.` : ""}`);
  } else if (idle) {
    lines.push(describePins(segment, sites));
  }
  if (view.roomy || view.sketch) return lines; // it has no segments of this device
  const address = `0x${addressOf(view, index).toString(16)}`;
  const place = [`At ${address}, in ${segment.pages ? "pages" : "a segment"} of ${formatSize(segment.size)}${segment.address === address ? "" : ` at ${segment.address}`}`];
  if (segment.stream) place.push(`stream ${segment.stream}`);
  if (segment.private) place.push("private pool");
  return [...lines, place.join(", ")];
}

/**
 * Says why idle memory in a segment has not gone back to the driver.
 * @param {Segment} segment
 * @param {string[]} sites
 */
function describePins({ private: kept, used = 0, blocks = 0, pin }, sites) {
  const pool = "Kept for a graph or another private pool.";
  if (!blocks) return kept ? pool : "Nothing pins its segment: emptying the cache returns it.";
  const site = pin ? `${blocks > 1 ? ", the largest from" : ":"} ${sites[pin - 1]}` : "";
  return `${kept ? `${pool} ` : ""}Pinned by ${formatSize(used)} in ${countOf(blocks, "block")}${site}.`;
}
