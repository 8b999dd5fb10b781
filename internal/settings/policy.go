package settings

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
