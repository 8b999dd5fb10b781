package prometheus

import (
	"reflect"

	"github.com/cualloc/cualloc/internal/text"
)

// setting has the fields of allocator.Setting.
type setting struct{ Key, Value, Source string }

const longestValue = 200 // runes; only a path can be longer

// settingsOf returns what reads the settings of a source with an allocator's method Settings, or
// nil. No interface can name that method, since this package does not import its result's type.
func settingsOf(source Source) func() []setting {
	method := reflect.ValueOf(source).MethodByName("Settings")
	if !method.IsValid() {
		return nil
	}
	f, want := method.Type(), reflect.TypeFor[setting]()
	if f.NumIn() != 0 || f.NumOut() != 1 || f.Out(0).Kind() != reflect.Slice || !f.Out(0).Elem().ConvertibleTo(want) {
		return nil
	}
	return func() (all []setting) {
		for _, s := range method.Call(nil)[0].Seq2() {
			all = append(all, s.Convert(want).Interface().(setting))
		}
		return all
	}
}

func (s *scrape) putSettings(all []setting) {
	for _, one := range all {
		s.put(1, text.Printable(one.Key), text.Clip(text.Printable(one.Value), longestValue), text.Printable(one.Source))
	}
}
