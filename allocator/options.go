package allocator

import (
	"fmt"
	"log/slog"

	"github.com/cualloc/cualloc/internal/format/atomicfile"
	"github.com/cualloc/cualloc/internal/settings"
	"github.com/cualloc/cualloc/stats"
)

// Option configures [New].
type Option func(*options)

type options struct{ settings.Options }

// WithConf applies settings written as for CUALLOC_CONF, such as
// "max_split_size_mb:128,garbage_collection_threshold:0.8". Later options win.
func WithConf(conf string) Option {
	return func(o *options) { o.Conf = append(o.Conf, conf) }
}

// WithLimit caps reserved memory. It is the setting memory_limit.
func WithLimit(bytes int64) Option { return WithConf(fmt.Sprint("memory_limit:", bytes)) }

// WithoutEnvironment ignores all environment variables, as tests should.
func WithoutEnvironment() Option {
	return func(o *options) { o.WithoutEnvironment = true }
}

// WithLogger sends warnings to logger and not to slog.Default().
func WithLogger(logger *slog.Logger) Option {
	return func(o *options) { o.Logger = logger }
}

func loadSettings(opts []Option) (*settings.Config, []settings.Warning, *slog.Logger, error) {
	var o options
	for _, opt := range opts {
		if opt != nil {
			opt(&o)
		}
	}
	return o.Load()
}

// Setting is a value in force, with the fields Key, Value and Source of [stats.Setting].
type Setting stats.Setting

// Settings returns every setting in force.
func (a *Allocator) Settings() []Setting { return settingsFrom(a.heap.Settings().All()) }

func settingsFrom(list []settings.Setting) []Setting {
	return convert(list, func(s settings.Setting) Setting { return Setting(s) })
}

// Configure changes the settings that conf names, as [WithConf] would have, or
// none of them if it returns an error. If it lowers a limit to below what is reserved,
// it releases idle memory, which waits for the device. Live buffers stay, and no
// allocation may take the active bytes past the limit.
//
// A key that CUALLOC_CONF sets keeps its value, with a warning. Changing a key that is fixed at
// [New] is an error.
func (a *Allocator) Configure(conf string) error {
	before := a.heap.Settings()
	warnings, err := a.heap.Configure(conf)
	a.idle.Update()
	settings.Log(a.logger, warnings...)
	a.warnIfOverflowIgnored(before.HostOverflow)
	a.warnIfUnwritable(before.SnapshotOnOOM)
	return err
}

// warnIfUnwritable tries a new path of snapshot_on_oom now, since a failure hours later
// has one chance to be recorded. It is no error: the folder may yet be made.
func (a *Allocator) warnIfUnwritable(before string) {
	config := a.heap.Settings()
	if config.SnapshotOnOOM == "" || config.SnapshotOnOOM == before {
		return
	}
	if err := atomicfile.Check(a.expand(config.SnapshotOnOOM)); err != nil {
		setting := config.Get(settings.KeySnapshot)
		settings.Log(a.logger, settings.Warning{Source: setting.Source, Key: setting.Key, Message: "a snapshot would be lost: " + err.Error()})
	}
}
