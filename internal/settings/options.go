package settings

import (
	"cmp"
	"log/slog"
	"os"
)

// Options is what the options of the device and pinned allocators' New add up to.
type Options struct {
	Conf               []string // later ones win
	WithoutEnvironment bool
	Logger             *slog.Logger // nil for slog.Default()
}

// Load merges the options with the process's environment. It also warns about variables
// that seem meant for the allocator and are not read.
func (o *Options) Load() (*Config, []Warning, *slog.Logger, error) {
	logger := cmp.Or(o.Logger, slog.Default())
	if o.WithoutEnvironment {
		config, warnings, err := Load(o.Conf, nil)
		return config, warnings, logger, err
	}
	config, warnings, err := Load(o.Conf, os.LookupEnv)
	if err != nil {
		return nil, nil, logger, err
	}
	return config, append(warnings, nearMisses(os.Environ(), os.LookupEnv)...), logger, nil
}

// Log writes warnings to the logger.
func Log(logger *slog.Logger, warnings ...Warning) {
	for _, w := range warnings {
		logger.Warn("cualloc: "+cmp.Or(w.Key, w.Source)+": "+w.Message, "key", w.Key, "source", w.Source)
	}
}
