package advice

import (
	"os"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/internal/tool/replay"
)

// unobserved turns off what changes no decision, but costs time or writes files.
const unobserved = "history:off,record_stacks:off,snapshot_on_oom:off,trace_file:off,oversubscribe:False"

// noLimits are the settings that lift every limit, when given after the others.
const noLimits = settings.KeyFraction + ":off," + settings.KeyLimit + ":off," + settings.KeyHeadroom + ":off"

// defaultPacking undoes every choice that the candidates of tune make.
const defaultPacking = settings.AutoPolicy + ",page_slack:auto,page_size:auto,segment_slack:off," +
	"max_split_size_mb:off,roundup_power2_divisions:off,garbage_collection_threshold:off"

// packingOf returns what c has for those keys.
func packingOf(c *settings.Config) string {
	pairs := strings.Split(defaultPacking, ",")
	for i, pair := range pairs {
		key, _, _ := strings.Cut(pair, ":")
		pairs[i] = key + ":" + c.Get(key).Value
	}
	return strings.Join(pairs, ",")
}

// inForce returns the settings of a replay, wherever they came from.
func inForce(cfg replay.Config) (*settings.Config, error) {
	var lookupEnv func(string) (string, bool)
	if cfg.UseEnvironment {
		lookupEnv = os.LookupEnv
	}
	c, _, err := settings.Load(cfg.Confs, lookupEnv) // the replay gave the warnings
	if err != nil {
		return nil, err
	}
	return with(c, unobserved)
}

// WithoutLimits returns cfg with the same packing, no limit and no file to write,
// even where those came from the environment.
func WithoutLimits(cfg replay.Config) (replay.Config, error) {
	c, err := inForce(cfg)
	if err != nil {
		return cfg, err
	}
	cfg.Confs, cfg.UseEnvironment = []string{c.String(), noLimits}, false
	return cfg, nil
}

// with returns c after the changes. Unlike Update, it may change any key.
func with(c *settings.Config, changes ...string) (*settings.Config, error) {
	next, _, err := settings.Load(append([]string{c.String()}, changes...), nil)
	return next, err
}

// changes returns the string that turns one configuration into another.
func changes(from, to *settings.Config) string {
	var changed []string
	for _, s := range to.All() {
		if s.Value != from.Get(s.Key).Value {
			changed = append(changed, s.Key+":"+s.Value)
		}
	}
	return strings.Join(changed, ",")
}

// pytorchAccepts reports whether c has none of our own keys, which would stop PyTorch.
func pytorchAccepts(c *settings.Config) bool {
	_, warnings, err := settings.Load(nil, asPyTorchVariable(c.String()))
	_, caveats, _ := settings.Load([]string{c.String()}, nil)
	return err == nil && !c.AutoPages && !slices.ContainsFunc(warnings, func(w settings.Warning) bool {
		return !slices.ContainsFunc(caveats, func(c settings.Warning) bool { return c.Key == w.Key && c.Message == w.Message })
	})
}

func asPyTorchVariable(conf string) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if name == settings.EnvPyTorchCUDA {
			return conf, true
		}
		return "", false
	}
}
