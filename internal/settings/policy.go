package settings

import "strings"

// KeyPolicy is the key that chooses between segments and pages, and the others are its values.
const (
	KeyPolicy     = "expandable_segments"
	AutoPolicy    = KeyPolicy + ":" + auto
	PagesPolicy   = KeyPolicy + ":True"
	PyTorchPolicy = KeyPolicy + ":False"
)

// Explicit is [Config.String] with the policy named even if it is the default. It is what files hold.
func (c *Config) Explicit() string { return withPolicy(c.String(), AutoPolicy) }

// OfFile returns the settings in a trace or a snapshot with their policy named. A file that names
// none is PyTorch's, or from a release whose default was PyTorch's rules.
func OfFile(conf string) string { return withPolicy(conf, PyTorchPolicy) }

func withPolicy(conf, policy string) string {
	switch {
	case strings.Contains(conf, KeyPolicy):
		return conf
	case strings.TrimSpace(conf) == "":
		return policy
	}
	return policy + "," + conf
}

// policyKind is the kind of expandable_segments: PyTorch's boolean, or auto.
type policyKind struct{ field[bool] }

func (k policyKind) parse(v *Values, text string) error {
	v.AutoPages = isAnyOf(text, auto)
	if v.AutoPages {
		text = "False"
	}
	return k.field.parse(v, text)
}

func (k policyKind) format(v *Values) string {
	if v.AutoPages {
		return auto
	}
	return k.field.format(v)
}

func (k policyKind) assign(dst, src *Values) {
	dst.ExpandableSegments, dst.AutoPages = src.ExpandableSegments, src.AutoPages
}

func (k policyKind) allowed() string { return k.field.allowed() + ", or " + auto }
