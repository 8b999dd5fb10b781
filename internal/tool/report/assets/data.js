// @ts-check
// What the page holds, and how it is unpacked. Point n is the state after n events.

/**
 * @typedef {object} Timeline Each bucket covers `width` points.
 * @property {number} points
 * @property {number} width
 * @property {number[]} reserved The most in each bucket.
 * @property {number[]} live The most in each bucket.
 * @property {number[]} floor The least live bytes in each bucket.
 * @property {number[]} offset Where in each bucket most is live.
 * @property {number[]} step The step of that point, from 1.
 * @property {boolean} stepped Whether the file marks steps.
 * @property {number} ceiling What the allocator may reserve, or 0.
 * @property {number} stopped Where a replay failed, or 0. The rest had room.
 *
 * @typedef {object} Moment
 * @property {number} at Its point.
 * @property {string} when
 * @property {string} view Packed.
 *
 * @typedef {object} Landmark A moment with a name.
 * @property {string} name
 * @property {string} title
 * @property {string} [detail]
 * @property {boolean} [failed]
 * @property {number} moment
 *
 * @typedef {object} View The memory at a moment.
 * @property {number} reserved
 * @property {number} live As requested.
 * @property {number} active In blocks that are live or pending.
 * @property {number} onHost
 * @property {number} asleep
 * @property {boolean} [roomy] It is past a failure, and has only the blocks in use.
 * @property {boolean} [sketch] It is made from the lives, and has only the buffers that are live.
 * @property {Holder[]} [holders]
 * @property {{name: string, meaning: string, bytes: number}[]} [waste]
 * @property {number} segmentCount
 * @property {Pieces} pieces
 * @property {Segment[]} [segments]
 * @property {string[]} [sites]
 *
 * @typedef {object} Pieces Blocks, or runs of slivers: a list for each field.
 * @property {number[]} size
 * @property {number[]} idle
 * @property {number[]} pending
 * @property {number[]} slack What a block has beyond its request.
 * @property {number[]} blocks How many are in a run, or 0.
 * @property {number[]} holder Its entry in `holders`, from 1, or 0.
 * @property {number[]} holders Of a run: a bit for each of those entries.
 * @property {number[]} site Its entry in `sites`, from 1, or 0.
 * @property {number[]} gap What lies between it and the piece before, or the start of its segment.
 * @property {number[]} life The number of its buffer, if it is one block in use; packed, from that of the one before.
 *
 * @typedef {object} Segment
 * @property {number} first The piece in which it begins.
 * @property {string} address In hexadecimal.
 * @property {number} size
 * @property {string} [stream]
 * @property {boolean} [pages]
 * @property {boolean} [private]
 * @property {number} [used] The bytes in use, if it also has idle ones.
 * @property {number} [blocks] How many blocks those are.
 * @property {number} [pin] The site of the largest, from 1.
 *
 * @typedef {object} Holder
 * @property {string} name
 * @property {number} bytes
 * @property {number} [pending]
 * @property {number} blocks
 * @property {boolean} [rest] It stands for all that have no row.
 * @property {Caller[]} [callers]
 *
 * @typedef {object} Caller
 * @property {number} bytes
 * @property {number} blocks
 * @property {number} [stack] Its entry in `stacks`, from 1.
 * @property {number} [others] How many it stands for, if it is the rest.
 *
 * @typedef {object} LifeTable Buffers in order of birth: a list for each field.
 * @property {number} total How many there were, kept or not.
 * @property {boolean} traced Whether they are of a trace, whose holders are sizes and steps.
 * @property {number[]} number Among all of those, from 1; packed, from that of the one before.
 * @property {number[]} born The first point at which it is live; packed, from that of the one before.
 * @property {number[]} span For how many points, or -1 if it is never freed.
 * @property {number[]} step That of its birth.
 * @property {number[]} size As requested.
 * @property {string[]} address In hexadecimal.
 * @property {number[]} site Its entry in `sites`, from 1, or 0.
 * @property {number[]} stack Its entry in `stacks`, from 1, or 0.
 * @property {string[]} sites
 *
 * @typedef {{program?: number[], library?: number[]}} Stack Indexes of frames, innermost first.
 * @typedef {{frames: string[], stacks: Stack[]}} Stacks
 * @typedef {{timeline: string, stacks: string, lives: string, moments: Moment[], landmarks: Landmark[]}} Drawing
 */

/** @type {Drawing} */
const drawing = JSON.parse(byId("drawing").textContent ?? "");

/**
 * @param {string} packed JSON, compressed and in base64.
 * @returns {Promise<any>}
 */
function unpack(packed) {
  const binary = atob(packed);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/** @param {number[]} steps */
function runningSums(steps) {
  let sum = 0;
  return steps.map((step) => (sum += step));
}

/**
 * Packed, a segment's place and address count from those of the one before.
 * @param {Moment} moment
 * @returns {Promise<View>}
 */
async function unpackView(moment) {
  const view = await unpack(moment.view);
  view.pieces.life = runningSums(view.pieces.life ?? []);
  let [first, address] = [0, 0n];
  for (const segment of view.segments ?? []) {
    segment.first = first += segment.first;
    segment.address = `0x${(address += BigInt(segment.address)).toString(16)}`;
  }
  return view;
}

/**
 * Returns the index of the moment nearest to a point, the later of two. It is in a window
 * of points if any is.
 * @param {number} point
 */
function nearestMoment(point, from = 0, to = Infinity) {
  const distance = (/** @type {number} */ i) => {
    const { at } = drawing.moments[i];
    return Math.abs(at - point) + (at < from || at >= to ? to - from : 0);
  };
  return drawing.moments.reduce((best, _, i) => (distance(i) <= distance(best) ? i : best), 0);
}
