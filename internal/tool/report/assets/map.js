// @ts-check
// The map: all pieces end to end, wrapped into rows of equal bytes.

const mapRows = 20;
/** The least width, in pixels, of a block that is lit. */
const litWidth = 3;

/**
 * `show` takes a moment and the colour of each of its holders. `light` dims all but one
 * holder, counted from 1, or with 0 none.
 * @param {HTMLCanvasElement} canvas
 * @param {(view: View, piece: number) => Node[]} follow Hears of the piece that is chosen, or -1, and tells its life.
 * @returns {{show: (view: View, colours: number[]) => void, light: (holder: number) => void}}
 */
function startMap(canvas, follow) {
  /** @type {View | undefined} */
  let view;
  /** @type {number[]} */
  let colours = [];
  let starts = [0];
  let rowBytes = 1;
  const count = () => starts.length - 1;
  const rowGap = () => Math.min(4, Math.floor(canvas.clientHeight / 75));
  const rowPitch = () => (canvas.clientHeight + rowGap()) / mapRows;
  let pointed = -1;
  let chosen = -1;
  let litHolder = 0;

  /**
   * Returns [x, y, width, height] for each row that a range of bytes touches.
   * @param {number} from
   * @param {number} to
   * @param {number} width Of the canvas.
   * @param {number} pitch
   */
  function boxes(from, to, width, pitch) {
    /** @type {[number, number, number, number][]} */
    const list = [];
    const height = Math.round(pitch - rowGap());
    for (let row = Math.floor(from / rowBytes); row * rowBytes < to; row++) {
      const left = Math.max(0, from / rowBytes - row);
      const right = Math.min(1, to / rowBytes - row);
      list.push([left * width, Math.round(row * pitch), (right - left) * width, height]);
    }
    return list;
  }

  // Tens of thousands of pieces are too many to paint at each move of the pointer.
  const layer = document.createElement("canvas");
  let layerKey = "";

  /**
   * @param {View} view
   * @param {number} width
   */
  function paintLayer({ pieces, segments = [] }, width) {
    layer.width = canvas.width;
    layer.height = canvas.height;
    const pen = /** @type {CanvasRenderingContext2D} */ (layer.getContext("2d"));
    pen.scale(devicePixelRatio, devicePixelRatio);
    const pitch = rowPitch();
    const [idle, pending, card, unlit] = ["idle", "pending", "card", "line"].map(colour);
    const palette = colours.map((n) => colour(`c${n}`));
    /** @type {(from: number, bytes: number, style: string, part?: number) => void} */
    const fill = (from, bytes, style, part = 1) => {
      pen.fillStyle = style;
      if (bytes > 0) for (const [x, y, w, h] of boxes(from, from + bytes, width, pitch)) pen.fillRect(x, y + h * (1 - part), w, h * part);
    };

    fill(0, starts[count()], idle);
    pieces.holder.forEach((holder, i) => {
      const used = pieces.size[i] - pieces.idle[i];
      const lit = !litHolder || holder === litHolder;
      fill(starts[i], used, lit ? palette[holder - 1] : unlit);
      if (lit) fill(starts[i] + used - pieces.pending[i], pieces.pending[i], pending, 0.4);
    });

    // Edges go only where there is room, or they would hide what they divide.
    pen.fillStyle = card;
    const pixel = rowBytes / width;
    const firsts = new Set(segments.map(({ first }) => first));
    let lastGap = 0;
    pieces.size.forEach((size, i) => {
      const gap = firsts.has(i) && starts[i] - lastGap >= 7 * pixel;
      if (!gap && (i === 0 || size < 4 * pixel)) return;
      if (gap) lastGap = starts[i];
      const [[x, y, , height]] = boxes(starts[i], starts[i] + pixel, width, pitch);
      pen.globalAlpha = gap ? 1 : 0.45;
      pen.fillRect(Math.round(x) - (gap ? 1 : 0), y, gap ? 2 : 1, height);
    });

    // A holder's blocks may be far thinner than a pixel, or merged with those of others.
    if (!litHolder) return;
    pen.globalAlpha = 1;
    /** @type {[number, number, number, number][]} */
    const marks = [];
    pieces.holder.forEach((holder, i) => {
      const wide = holder === litHolder && pieces.size[i] - pieces.idle[i] >= 2 * litWidth * pixel;
      if (wide || (holder !== litHolder && !(pieces.holders[i] & (1 << litHolder)))) return;
      const [[x, y, , height]] = boxes(starts[i], starts[i] + pixel, width, pitch);
      marks.push([Math.max(2, Math.min(Math.round(x), width - litWidth - 2)), y, litWidth, height]);
    });
    pen.fillStyle = colour("ink");
    for (const [x, y, w, h] of marks) pen.fillRect(x - 2, y - 2, w + 4, h + 4);
    pen.fillStyle = palette[litHolder - 1];
    for (const mark of marks) pen.fillRect(...mark);
  }

  const repaint = keepPainted(canvas, (pen, width, height) => {
    if (width === 0 || !view || !count()) return;
    const key = [canvas.width, canvas.height, colour("card"), litHolder].join();
    if (key !== layerKey) paintLayer(view, width);
    layerKey = key;
    pen.drawImage(layer, 0, 0, width, height);
    pen.strokeStyle = colour("ink");
    for (const [index, lineWidth] of [[pointed, 1], [chosen, 2]]) {
      pen.lineWidth = lineWidth;
      if (index >= 0) for (const box of boxes(starts[index], starts[index + 1], width, rowPitch())) pen.strokeRect(...box);
    }
  });

  /** @param {number} index Of a piece, or -1 for none. */
  function choose(index) {
    chosen = index;
    if (!view) return;
    const life = follow(view, index);
    if (index < 0) {
      const order = view.sketch ? "Buffers run from the oldest. " : view.roomy ? "" : "Segments run by address, with gaps between them. ";
      byId("block").replaceChildren(`${order}Area is bytes. Choose a block to see its life, or a holder to see where its blocks are.`);
    } else {
      const [heading, ...lines] = describePiece(view, index);
      byId("block").replaceChildren(element("b", "", heading), ...lines.map((line) => element("div", "", line)), ...life);
    }
    repaint();
  }

  /** @param {number} byte */
  function pieceOf(byte) {
    const next = starts.findIndex((start) => start > byte);
    return next < 0 ? count() - 1 : Math.max(0, next - 1);
  }

  /** @param {MouseEvent} event */
  const pieceAt = (event) => pieceOf((Math.floor(event.offsetY / rowPitch()) + event.offsetX / canvas.clientWidth) * rowBytes);

  /** @param {PointerEvent} event */
  function point(event) {
    if (!view || event.pointerType === "touch") return; // a tap chooses
    pointed = pieceAt(event);
    showTip(event.clientX, event.clientY, describePiece(view, pointed));
    repaint();
  }

  followPointer(canvas, point, () => {
    pointed = -1;
    repaint();
  });
  canvas.addEventListener("click", (event) => choose(pieceAt(event) === chosen ? -1 : pieceAt(event)));
  canvas.addEventListener("keydown", (event) => {
    const index = {
      ArrowLeft: Math.max(0, chosen - 1),
      ArrowRight: Math.min(count() - 1, chosen + 1),
      ArrowUp: chosen < 0 ? 0 : pieceOf(starts[chosen] - rowBytes),
      ArrowDown: chosen < 0 ? 0 : pieceOf(Math.max(starts[chosen] + rowBytes, starts[chosen + 1])),
      Escape: -1,
    }[event.key];
    if (index === undefined) return;
    event.preventDefault();
    choose(index);
  });
  onPress("largest-idle", () => view && choose(largestIdle(view)));

  return {
    show(next, nextColours) {
      [view, colours, starts, layerKey, pointed] = [next, nextColours, [0], "", -1];
      for (const size of view.pieces.size ?? []) starts.push(starts[count()] + size);
      rowBytes = starts[count()] / mapRows;
      setOff("largest-idle", largestIdle(view) < 0);
      choose(-1);
    },
    light(holder) {
      litHolder = holder;
      repaint();
    },
  };
}
