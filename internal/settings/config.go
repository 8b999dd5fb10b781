// Package settings reads the allocator's settings from code and the environment.
//
// A setting is one row of the table in keys.go, which drives parsing,
// validation, run-time changes and the reference in docs/settings.md. scan.go
// cuts a string into keys and values, a kind (kinds.go) reads one value, and the
// keys that one string names form a layer. Layers are merged key by key:
// CUALLOC_CONF over code over PyTorch's variable over the defaults.
//
// Invariants: a Config never changes once made; every value in it is valid and
// prints as text that parses back to it; nothing is dropped without a Warning;
// and users' text appears in messages only quoted and clipped.
package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/stats"
)

// The sources of a setting, from the weakest to the strongest.
const (
	SourceDefault  = "default"
	EnvPyTorch     = "PYTORCH_ALLOC_CONF" // read only if EnvPyTorchCUDA is unset
	EnvPyTorchCUDA = "PYTORCH_CUDA_ALLOC_CONF"
	EnvNoCaching   = "PYTORCH_NO_CUDA_MEMORY_CACHING" // holds the value of one key
	SourceCode     = "code"
	EnvOwn         = "CUALLOC_CONF"
)

// Setting is a value in force, as canonical text, and where it came from.
type Setting = stats.Setting

// Warning reports input that was accepted but does not do what it seems to.
// Key is empty if it concerns a whole variable. All fields are safe to print.
type Warning struct{ Source, Key, Message string }

// Config is a complete set of settings. Treat it as read-only.
type Config struct {
	Values
	sources map[*key]string
	total   int64 // the device's memory; 0 until OnDevice
	beside  int64 // what another allocator has of the limit
}

// Load merges the environment and the strings in code, of which later ones win.
// A nil lookupEnv turns the environment off.
func Load(code []string, lookupEnv func(string) (string, bool)) (*Config, []Warning, error) {
	if lookupEnv == nil {
		lookupEnv = func(string) (string, bool) { return "", false }
	}
	pytorch, warnings := pytorchInput(lookupEnv)
	inputs := []input{pytorch}
	if text, _ := lookupEnv(EnvNoCaching); strings.TrimSpace(text) != "" {
		inputs = append(inputs, input{EnvNoCaching, noCaching + ":" + text})
	}
	for _, text := range code {
		inputs = append(inputs, input{SourceCode, text})
	}
	if text, ok := lookupEnv(EnvOwn); ok {
		inputs = append(inputs, input{EnvOwn, text})
	}

	c := &Config{Values: defaults, sources: make(map[*key]string, len(keys))}
	for _, k := range keys {
		c.sources[k] = SourceDefault
	}
	var layers []*layer
	for _, in := range inputs {
		l, err := keys.parse(in)
		if err != nil {
			return nil, nil, err
		}
		layers, warnings = append(layers, l), append(warnings, l.warnings...)
		for _, k := range l.named {
			c.take(k, l)
		}
	}
	if err := c.settle(layers...); err != nil {
		return nil, nil, err
	}
	for _, k := range keys {
		if message := k.caveatFor(&c.Values); message != "" {
			warnings = append(warnings, Warning{c.sources[k], k.name, message})
		}
	}
	return c, warnings, nil
}

// pytorchInput picks the variable that PyTorch would read.
func pytorchInput(lookupEnv func(string) (string, bool)) (input, []Warning) {
	general, _ := lookupEnv(EnvPyTorch)
	cuda, isSet := lookupEnv(EnvPyTorchCUDA)
	switch {
	case !isSet:
		return input{EnvPyTorch, general}, nil
	case general == "" || general == cuda:
		return input{EnvPyTorchCUDA, cuda}, nil
	}
	message := "not read, because " + EnvPyTorchCUDA + " is set; as in PyTorch, it wins even when empty"
	return input{EnvPyTorchCUDA, cuda}, []Warning{{Source: EnvPyTorch, Message: message}}
}

func (c *Config) take(k *key, l *layer) {
	k.kind.assign(&c.Values, &l.values)
	c.sources[k] = l.source
}

// settle works out the values that depend on others, and checks those that others bound.
func (c *Config) settle(layers ...*layer) error {
	c.resolveShares(c.total)
	large := keys.find(keyLargeSegment)
	for _, l := range layers {
		if !slices.Contains(l.named, large) {
			large.kind.assign(&l.values, &c.Values)
		}
		for _, k := range l.named {
			if k.check != nil && !k.check(&l.values) {
				return l.refuse(k, k.kind.format(&l.values))
			}
		}
	}
	for _, k := range keys {
		if k.follows != nil && c.sources[k] == SourceDefault {
			k.follows(&c.Values)
		}
		if k.check != nil && !k.check(&c.Values) {
			return input{source: c.sources[k]}.refuse(k, k.kind.format(&c.Values))
		}
	}
	return nil
}

// OnDevice returns c with its percentages taken of so much memory, now and in each Update.
func (c *Config) OnDevice(total int64) *Config {
	next := *c
	next.total = total
	next.resolveShares(total)
	return &next
}

// Update returns c with the keys in text changed, as if text were more code.
// It warns only about those keys and about others that they make ineffective.
func (c *Config) Update(text string) (*Config, []Warning, error) {
	l, err := keys.parse(input{SourceCode, text})
	if err != nil {
		return nil, nil, err
	}
	next := &Config{Values: c.Values, sources: maps.Clone(c.sources), total: c.total, beside: c.beside}
	warnings := l.warnings
	taken := map[*key]bool{}
	for _, k := range l.named {
		current := k.kind.format(&c.Values)
		differs := k.kind.format(&l.values) != current
		switch {
		case c.sources[k] == EnvOwn:
			if differs {
				message := fmt.Sprintf("not changed: %s sets it to %s and wins over code", EnvOwn, current)
				warnings = append(warnings, Warning{SourceCode, k.name, message})
			}
		case differs && k.fixed:
			return nil, nil, l.errorf("%s cannot change at run time and is %s; set it when the allocator is created", k.name, current)
		default:
			next.take(k, l)
			taken[k] = true
		}
	}
	if err := next.settle(l); err != nil {
		return nil, nil, err
	}
	for _, k := range keys {
		message := k.caveatFor(&next.Values)
		if message != "" && (taken[k] || message != k.caveatFor(&c.Values)) {
			warnings = append(warnings, Warning{next.sources[k], k.name, message})
		}
	}
	return next, warnings, nil
}

// All returns every setting, in the order of the reference page.
func (c *Config) All() []Setting {
	all := make([]Setting, len(keys))
	for i, k := range keys {
		all[i] = c.setting(k)
	}
	return all
}

// Get returns one setting. Value and Source are empty if there is no such key.
func (c *Config) Get(name string) Setting {
	if k := keys.find(name); k != nil {
		return c.setting(k)
	}
	return Setting{Key: name}
}

func (c *Config) setting(k *key) Setting {
	return Setting{Key: k.name, Value: k.kind.format(&c.Values), Source: c.sources[k]}
}

// String returns the settings that differ from the defaults, in a canonical form
// that Load reads back and that PyTorch accepts as long as the keys are its own.
func (c *Config) String() string {
	var changed []string
	for _, k := range keys {
		if !k.isDefault(&c.Values) {
			changed = append(changed, k.name+":"+k.kind.format(&c.Values))
		}
	}
	return strings.Join(changed, ",")
}

// PeerJSON returns PyTorch's keys as the "config" object that the peer prints. The peer
// lacks the keys that PyTorch gained after its version.
func (c *Config) PeerJSON() map[string]any {
	object := map[string]any{}
	for _, k := range keys {
		if !k.own {
			object[k.name] = k.kind.peer(&c.Values)
		}
	}
	return object
}
