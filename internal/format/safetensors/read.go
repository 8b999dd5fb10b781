package safetensors

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/text"
	"github.com/cualloc/cualloc/internal/units"
)

var errTwice = errors.New("it comes twice")

// Read returns the header of a file of size bytes, once it has checked that the tensors
// tile the rest. It reads none of their data.
func Read(file io.ReaderAt, size int64) (Header, error) {
	raw, err := readJSON(io.NewSectionReader(file, 0, size), size)
	if err != nil {
		return Header{}, err
	}
	h, err := parse(raw)
	if err != nil {
		return Header{}, fmt.Errorf("the header is damaged: %s", text.Printable(text.Clip(err.Error(), 300)))
	}
	slices.SortStableFunc(h.Entries, func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size))
	})
	start := int64(lengthBytes + len(raw))
	at := start
	for i, e := range h.Entries {
		if e.Offset != at-start {
			return Header{}, fmt.Errorf("the header is damaged: tensor %s overlaps another, or follows a gap", Quote(e.Name))
		}
		if e.Size > size-at {
			return Header{}, fmt.Errorf("the file is cut short, in tensor %s", Quote(e.Name))
		}
		h.Entries[i].Offset, at = at, at+e.Size
	}
	if at < size {
		return Header{}, fmt.Errorf("the file is damaged: it ends in %s that no tensor has", units.Format(size-at))
	}
	return h, nil
}

func readJSON(r io.Reader, size int64) ([]byte, error) {
	var start [lengthBytes + 1]byte
	if size < int64(len(start)) {
		return nil, errors.New("this is too short for a safetensors file")
	}
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(start[:])
	switch {
	case !strings.ContainsRune("{ \t\r\n", rune(start[lengthBytes])) || length == 0:
		return nil, errors.New("this is not a safetensors file")
	case length > MaxHeaderBytes:
		return nil, fmt.Errorf("the header is larger than the limit of %s", units.Format(MaxHeaderBytes))
	case int64(length) > size-lengthBytes:
		return nil, errors.New("the file is cut short, in its header")
	}
	raw := make([]byte, length)
	raw[0] = start[lengthBytes]
	_, err := io.ReadFull(r, raw[1:])
	return raw, err
}

func parse(raw []byte) (h Header, err error) {
	if err := checkJSON(raw); err != nil {
		return h, err
	}
	seen := map[string]bool{}
	err = eachMember(raw, func(name string, value json.RawMessage) (err error) {
		switch {
		case seen[name]:
			err = errTwice
		case name == metadataKey:
			h.Metadata, err = parseMetadata(value)
		case len(h.Entries) == MaxTensors:
			err = fmt.Errorf("there are more tensors than the limit of %d", MaxTensors)
		default:
			var e Entry
			e, err = parseEntry(value, name)
			h.Entries = append(h.Entries, e)
		}
		seen[name] = true
		return err
	})
	return h, err
}

func parseMetadata(raw json.RawMessage) (map[string]string, error) {
	if string(raw) == "null" {
		return nil, nil
	}
	metadata := map[string]string{}
	return metadata, eachMember(raw, func(key string, value json.RawMessage) (err error) {
		metadata[key], err = parseString(value)
		return err
	})
}

// parseEntry passes over keys that it does not know, as the reference reader does.
func parseEntry(raw json.RawMessage, name string) (Entry, error) {
	const maxRecordBytes = 4096 // or one endless shape would take many times the header's size
	if len(raw) > maxRecordBytes {
		return Entry{}, fmt.Errorf("its description is longer than the limit of %d bytes", maxRecordBytes)
	}
	var r record
	seen := map[string]bool{}
	err := eachMember(raw, func(key string, value json.RawMessage) (err error) {
		if seen[key] {
			return errTwice
		}
		switch key {
		case "dtype":
			r.Type, err = parseString(value)
		case "shape":
			r.Shape, err = parseCounts[int](value)
		case "data_offsets":
			r.Offsets, err = parseCounts[int64](value)
		default:
			return nil
		}
		seen[key] = true
		return err
	})
	if err != nil {
		return Entry{}, err
	}
	if !seen["dtype"] || !seen["shape"] || len(r.Offsets) != 2 {
		return Entry{}, errors.New("it needs a dtype, a shape and two data_offsets")
	}
	size, err := sizeOf(r.Type, r.Shape)
	if err == nil && r.Offsets[1]-r.Offsets[0] != size {
		err = fmt.Errorf("the offsets %v do not suit %s %v", r.Offsets, r.Type, r.Shape)
	}
	return Entry{name, r.Type, r.Shape, r.Offsets[0], size}, err
}
