package safetensors

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// Go's decoder folds the case of keys, hides a key that comes twice, takes null for a zero value
// and replaces what is not Unicode. With any of these, a file would mean one thing here and another
// to the reference reader. The functions of this file do none of them.

// checkJSON must pass before the others are called.
func checkJSON(raw []byte) error {
	if !utf8.Valid(raw) || !json.Valid(raw) {
		return errors.New("it is not JSON in UTF-8")
	}
	for {
		_, raw, _ = bytes.Cut(raw, []byte(`\`))
		if len(raw) == 0 {
			return nil
		}
		if r := escapedRune(raw); utf16.IsSurrogate(r) {
			if raw[5] != '\\' || utf16.DecodeRune(r, escapedRune(raw[6:])) == utf8.RuneError {
				return fmt.Errorf(`\%s is half a character`, raw[:5])
			}
			raw = raw[6:]
		}
		raw = raw[1:]
	}
}

// escapedRune returns the value of a \u escape, given what follows its backslash, and 0 for other escapes.
func escapedRune(escape []byte) rune {
	if escape[0] != 'u' {
		return 0
	}
	r, _ := strconv.ParseUint(string(escape[1:5]), 16, 16) // the JSON is valid
	return rune(r)
}

// eachMember calls f for the members of an object, in order.
func eachMember(raw []byte, f func(key string, value json.RawMessage) error) error {
	decoder := json.NewDecoder(bytes.NewReader(raw))
	if first, err := decoder.Token(); err != nil || first != json.Delim('{') {
		return errors.New("it is not an object")
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		key, _ := token.(string)
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if err := f(key, value); err != nil {
			return fmt.Errorf("%s: %w", Quote(key), err)
		}
	}
	return nil
}

func parseString(raw json.RawMessage) (s string, err error) {
	if raw[0] != '"' {
		return "", errors.New("it is not a string")
	}
	err = json.Unmarshal(raw, &s)
	return s, err
}

// parseCounts takes a list of plain whole numbers.
func parseCounts[N int | int64](raw json.RawMessage) ([]N, error) {
	var items []json.RawMessage
	if err := json.Unmarshal(raw, &items); err != nil || items == nil {
		return nil, errors.New("it is not a list")
	}
	counts := make([]N, len(items))
	for i, item := range items {
		n, err := strconv.ParseUint(string(item), 10, strconv.IntSize-1)
		if err != nil {
			return nil, fmt.Errorf("%s is negative, too large or no whole number", item)
		}
		counts[i] = N(n)
	}
	return counts, nil
}
