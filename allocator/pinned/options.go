package pinned

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/cualloc/cualloc/internal/settings"
)

// Option configures [New].
type Option func(*options)

type options struct{ settings.Options }

// WithConf applies settings written as for CUALLOC_CONF, of which only those that start
// with pinned_ matter here. Later options win.
func WithConf(conf string) Option {
	return func(o *options) { o.Conf = append(o.Conf, conf) }
}

// WithLimit caps reserved memory. It is the setting pinned_limit.
func WithLimit(bytes int64) Option { return WithConf(fmt.Sprint("pinned_limit:", bytes)) }

// WithoutEnvironment ignores all environment variables, as tests should.
func WithoutEnvironment() Option {
	return func(o *options) { o.WithoutEnvironment = true }
}

// WithLogger sends warnings to logger and not to slog.Default().
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) { o.Logger = logger }
}

// configure loads the settings, and warns about those of pinned memory.
func configure(opts []Option) (*settings.Config, error) {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	config, warnings, logger, err := o.Load()
	settings.Log(logger, slices.DeleteFunc(warnings, func(w settings.Warning) bool { return !strings.HasPrefix(w.Key, "pinned_") })...)
	return config, err
}
