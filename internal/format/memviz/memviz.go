// Package memviz takes the snapshot out of the page that torch.cuda._memory_viz writes.
//
// Such a page is a few lines of script, one of which holds the pickle in base64. Nothing
// is rendered, run or fetched. The pickle is streamed, so memory does not grow with the
// page, and whoever reads it sets the limit on its size.
package memviz

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"regexp"

	"github.com/cualloc/cualloc/internal/format/input"
	"github.com/cualloc/cualloc/internal/units"
)

// maxPreamble is how far into a page the snapshot may begin. PyTorch's begins within 300 bytes.
const maxPreamble = 1 << 20

// ErrNoSnapshot says that the page is of another kind.
var ErrNoSnapshot = errors.New("an HTML page with no snapshot in its first " + units.Format(maxPreamble))

var (
	errCutShort = errors.New("the page is cut short inside its snapshot")
	errDamaged  = errors.New("the snapshot in the page is damaged: it is not base64")
	errSeveral  = errors.New("the page holds several snapshots: export one at a time")
)

// opening ends with the quote that opens the data. It allows for a formatter's spacing and quotes.
var opening = regexp.MustCompile(`\blocal_files\s*=\s*\[\s*\{[^{}]*?\bbase64["']?\s*:\s*["']`)

// following matches what comes after the data if the list has another file.
var following = regexp.MustCompile(`^[^{}]*\}\s*,\s*\{`)

// Pickle returns a reader of the snapshot in a page, in any encoding that [input.Text] knows.
// PyTorch pads the pickle with zeros. Read it to its end, to learn of any damage.
func Pickle(page io.Reader) (io.Reader, error) {
	content := bufio.NewReaderSize(input.Text(page), maxPreamble)
	head, err := content.Peek(maxPreamble)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	match := opening.FindIndex(head)
	if match == nil {
		return nil, ErrNoSnapshot
	}
	data := &quoted{content: content, quote: head[match[1]-1]}
	_, _ = content.Discard(match[1]) // it is buffered
	return &pickle{data, base64.NewDecoder(base64.StdEncoding, data)}, nil
}

// quoted reads up to a closing quote. Its error sticks.
type quoted struct {
	content *bufio.Reader
	quote   byte
	err     error
}

func (q *quoted) Read(p []byte) (int, error) {
	if q.err != nil {
		return 0, q.err
	}
	if _, q.err = q.content.Peek(1); errors.Is(q.err, io.EOF) {
		q.err = errCutShort
	}
	if q.err != nil {
		return 0, q.err
	}
	chunk, _ := q.content.Peek(min(len(p), q.content.Buffered()))
	chunk, _, closed := bytes.Cut(chunk, []byte{q.quote})
	n, _ := q.content.Discard(copy(p, chunk))
	if closed {
		q.err = q.finish()
	}
	return n, nil
}

// finish reads the rest of the page, since the checksum of gzip comes last.
func (q *quoted) finish() error {
	rest, err := q.content.Peek(4 << 10)
	if following.Match(rest) {
		return errSeveral
	}
	if err == nil {
		_, err = io.Copy(io.Discard, q.content)
	}
	if err != nil {
		return err
	}
	return io.EOF
}

// pickle gives the decoder's errors in the reader's terms.
type pickle struct {
	data    *quoted
	decoder io.Reader
}

func (r *pickle) Read(p []byte) (int, error) {
	n, err := r.decoder.Read(p)
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case r.data.err != nil && !errors.Is(r.data.err, io.EOF):
		return n, r.data.err
	}
	return n, errDamaged
}
