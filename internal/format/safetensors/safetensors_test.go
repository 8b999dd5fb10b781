package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"strings"
	"testing"
)

func file(header string, dataBytes int) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), make([]byte, dataBytes)...)
}

func entry(name, elementType, shape, offsets string) string {
	return fmt.Sprintf(`"%s":{"dtype":"%s","shape":[%s],"data_offsets":[%s]}`, name, elementType, shape, offsets)
}

func object(entries ...string) string { return "{" + strings.Join(entries, ",") + "}" }

var (
	pair  = entry("a", F32, "2", "0,8")
	sound = file(object(entry("b", "BF16", "", "8,10"), entry("none", "U8", "0,3", "8,8"), pair, `"__metadata__":{"k":"v"}`)+" ", 10)

	damaged = []struct {
		content []byte
		want    string
	}{
		{nil, "too short"},
		{[]byte("PK\x03\x04 a file from torch.save"), "not a safetensors file"},
		{[]byte("\xff\xff\xff\xff\xff\xff\xff\xff{}"), "limit of 16"},
		{sound[:20], "cut short, in its header"},
		{sound[:len(sound)-1], `cut short, in tensor "b"`},
		{file(object(pair), 9), "no tensor has"},
		{file(object(pair)+"x", 8), "not JSON"},
		{file("{\"\xff\":1}", 0), "UTF-8"},
		{file(`{"a":`+strings.Repeat("[", 100_000), 0), "not JSON"},
		{file(`{"a":null}`, 0), "not an object"},
		{file(`{"__metadata__":{"k":1}}`, 0), "__metadata__"},
		{file(object(pair, pair), 8), "twice"},
		{file(object(pair, entry("b", F32, "2", "4,12")), 12), "overlaps"},
		{file(object(entry("a", F32, "2", "4,12")), 12), "gap"},
		{file(object(entry("a", F32, "3", "0,8")), 8), "do not suit"},
		{file(object(entry("a", F32, "2", "8,0")), 8), "do not suit"},
		{file(object(entry("a", F32, "-2", "0,8")), 8), "negative"},
		{file(object(entry("a", F32, "4294967296,4294967296", "0,0")), 0), "too large"},
		{file(object(entry("a", F32, "1099511627776", "0,4398046511104")), 8), "cut short"},
		{file(object(entry("a", F32, strings.Repeat("1,", MaxDims)+"1", "0,4")), 4), "dimensions"},
		{file(object(entry("a", F32, strings.Repeat("1,", 5000)+"1", "0,4")), 4), "longer than"},
		{file(object(entry(`\u001b`, "F7", "2", "0,8")), 8), `"\x1b": the type "F7" is unknown`},
		{file(object(entry("a", "F4", "1", "0,1")), 1), "whole bytes"},
	}
)

func read(content []byte) (Header, error) { return Read(bytes.NewReader(content), int64(len(content))) }

func TestRead(t *testing.T) {
	h, err := read(sound)
	at := len(sound) - 10
	want := fmt.Sprintf("{[{a F32 [2] %d 8} {none U8 [0 3] %d 0} {b BF16 [] %[2]d 2}] map[k:v]}", at, at+8)
	if got := fmt.Sprint(h); err != nil || got != want {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	for _, c := range damaged {
		if _, err := read(c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80q: got %v, want %q", c.content, err, c.want)
		}
	}
}

func TestTooManyTensorsAreRefused(t *testing.T) {
	entries := make([]string, MaxTensors+1)
	for i := range entries {
		entries[i] = entry(fmt.Sprint(i), "U8", "0", "0,0")
	}
	if _, err := read(file(object(entries...), 0)); err == nil || !strings.Contains(err.Error(), "more tensors") {
		t.Error(err)
	}
}

// The reader has only the header, so any look at the data would fail differently.
func TestHugeFileIsJudgedByItsHeader(t *testing.T) {
	header := file(object(entry("a", "U8", "1099511627776", "0,1099511627776")), 0)
	size := int64(len(header)) + 1<<40
	if _, err := Read(bytes.NewReader(header), size); err != nil {
		t.Error(err)
	}
	if _, err := Read(bytes.NewReader(header), 2*size); err == nil || !strings.Contains(err.Error(), "no tensor has") {
		t.Error(err)
	}
}

func TestWriteRefusesWhatCouldNotBeReadBack(t *testing.T) {
	for i, h := range []Header{
		{Entries: []Entry{{Name: "a", Type: F32}, {Name: "a", Type: I64}}},
		{Entries: []Entry{{Name: metadataKey, Type: F32}}},
		{Entries: []Entry{{Name: "\xff", Type: F32}}},
		{Metadata: map[string]string{"k": "\xff"}},
		{Metadata: map[string]string{"k": strings.Repeat("x", MaxHeaderBytes)}},
	} {
		if Write(io.Discard, h, func(Entry) error { return nil }) == nil {
			t.Errorf("header %d was written", i)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sound)
	for _, c := range damaged {
		f.Add(c.content[:min(len(c.content), 1000)])
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		h, err := read(content)
		if err != nil {
			return
		}
		var out bytes.Buffer
		if err := Write(&out, h, func(e Entry) error {
			_, err := out.Write(content[e.Offset : e.Offset+e.Size])
			return err
		}); err != nil {
			t.Fatal(err)
		}
		again, err := read(out.Bytes())
		if err != nil || !maps.Equal(again.Metadata, h.Metadata) || !maps.Equal(tensors(again, out.Bytes()), tensors(h, content)) {
			t.Fatalf("%v became %v, %v", h, again, err)
		}
	})
}

func tensors(h Header, content []byte) map[string]string {
	all := map[string]string{}
	for _, e := range h.Entries {
		all[e.Name] = fmt.Sprintf("%s %v %x", e.Type, e.Shape, content[e.Offset:e.Offset+e.Size])
	}
	return all
}
