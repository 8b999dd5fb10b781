package safetensors

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/cualloc/cualloc/internal/testenv"
)

const (
	fields  = `"dtype":"I32","shape":[1],"data_offsets":[0,4]`
	plain   = `{"w":{` + fields + `}}`
	refused = "refused"
)

func changed(from, to string) string { return strings.Replace(plain, from, to, 1) }

// verdicts are what the reference reader makes of a header before four bytes of data.
var verdicts = []struct{ header, want string }{
	{plain, "w I32 [1]"},
	{" " + plain, "w I32 [1]"},
	{"\n\t\r " + plain + "\n\t\r ", "w I32 [1]"},
	{"\ufeff" + plain, refused},
	{plain + "\x00", refused},
	{" null", refused},
	{" []", refused},
	{"  ", refused},

	{changed(fields, fields+`,"DTYPE":"F32","Shape":[1,1]`), "w I32 [1]"},
	{changed(fields, fields+`,"x":1,"x":null`), "w I32 [1]"},
	{changed("dtype", `d\u0074ype`), "w I32 [1]"},
	{changed("dtype", "Dtype"), refused},
	{changed("shape", "ſhape"), refused},
	{changed(fields, fields+`,"dtype":"F32"`), refused},
	{changed("I32", "i32"), refused},
	{changed(`"I32"`, "null"), refused},

	{changed("[1]", "[ 1 , 1 ]"), "w I32 [1 1]"},
	{changed("[1]", "[]"), "w I32 []"},
	{changed("[1]", "null"), refused},
	{changed("[1]", "[1.0]"), refused},
	{changed("[1]", `["1"]`), refused},
	{changed("{", `{"none":{"dtype":"F32","shape":[null],"data_offsets":[0,0]},`), refused},
	{changed("[0,4]", "[null,4]"), refused},
	{changed("[0,4]", "[-0,4]"), refused},
	{changed("[0,4]", "[0,4,4]"), refused},

	{changed("{", `{"__metadata__": null ,`), "w I32 [1]"},
	{changed("{", `{"__metadata__":{"k":"a","k":"b"},`), "w I32 [1]"},
	{changed("{", `{"__metadata__":{"k":null},`), refused},
	{changed("{", `{"__metadata__":[],`), refused},

	{changed("w", `\ud83d\ude00`), "😀 I32 [1]"},
	{changed("w", `\\ud83d`), `\ud83d I32 [1]`},
	{changed("w", `\ud83d`), refused},
	{changed("w", `\ud83d\n`), refused},
	{changed("w", `\ude00\ud83d`), refused},
}

func TestReadGivesTheReferenceReadersVerdicts(t *testing.T) {
	for _, v := range verdicts {
		got := refused
		h, err := read(file(v.header, 4))
		for _, e := range h.Entries {
			got = fmt.Sprintf("%s %s %v", e.Name, e.Type, e.Shape)
		}
		if got != v.want {
			t.Errorf("%q: got %s (%v), want %s", v.header, got, err, v.want)
		}
	}
}

func TestVerdictsAreTheReferenceReaders(t *testing.T) {
	python := testenv.Variable(t, "CUALLOC_SAFETENSORS_PYTHON", "a Python with safetensors and NumPy")
	var files [][]byte
	for _, v := range verdicts {
		files = append(files, file(v.header, 4))
	}
	input, err := json.Marshal(files)
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), python, "-X", "utf8", "../../../tensor/testdata/safetensors/verdicts.py")
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.CombinedOutput()
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	if err != nil || len(lines) != len(verdicts) {
		t.Fatalf("%v: %s", err, output)
	}
	for i, v := range verdicts {
		if lines[i] != v.want {
			t.Errorf("%q: the reference reader gives %s, not %s", v.header, lines[i], v.want)
		}
	}
}
