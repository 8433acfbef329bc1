package config

import (
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/kegress/kegress/proxy"
)

func fields(s string) []string {
	return strings.FieldsFunc(s, func(r rune) bool { return r == ',' || r == ';' || unicode.IsSpace(r) })
}

func texts[T any](values []T) []string {
	out := make([]string, len(values))
	for i, v := range values {
		out[i] = fmt.Sprint(v)
	}
	return out
}

// list is a flag that may be repeated or hold several items. Setting it
// replaces its default; the item "default" stands for that default.
type list struct {
	items, initial []string
	set            bool
}

func (l *list) with(initial ...string) *list {
	l.items, l.initial = initial, initial
	return l
}

func (l *list) Set(s string) error {
	if !l.set {
		l.items, l.set = nil, true
	}
	for _, item := range fields(s) {
		if item == "default" && l.initial != nil {
			l.items = append(l.items, l.initial...)
		} else {
			l.items = append(l.items, item)
		}
	}
	return nil
}

func (l *list) String() string { return strings.Join(l.items, ",") }
func (l *list) Type() string   { return "list" }

// values is never nil, which the library would take for its own default.
func (l *list) values() []string { return append([]string{}, l.items...) }

// joined is a list that another package splits.
type joined struct {
	to   *string
	text strings.Builder
}

func (j *joined) Set(s string) error {
	if j.text.Len() > 0 {
		j.text.WriteByte(',')
	}
	j.text.WriteString(s)
	*j.to = j.text.String()
	return nil
}

func (j *joined) String() string { return j.text.String() }
func (j *joined) Type() string   { return "list" }

// rules reads "a.test,b.test=tunnel c.test=deny": each route ends a rule.
type rules []proxy.Rule

func (r *rules) Set(s string) error {
	var patterns []string
	for _, field := range fields(strings.NewReplacer(" = ", "=", " =", "=", "= ", "=").Replace(s)) {
		pattern, route, ends := strings.Cut(field, "=")
		if patterns = append(patterns, pattern); ends {
			*r = append(*r, proxy.Rule{Pattern: strings.Join(patterns, ","), Route: proxy.Route(route)})
			patterns = nil
		}
	}
	if patterns != nil {
		return errors.New("write PATTERN=ROUTE, as in .corp.example=tunnel")
	}
	return nil
}

func (r *rules) String() string {
	var out []string
	for _, rule := range *r {
		out = append(out, rule.Pattern+"="+string(rule.Route))
	}
	return strings.Join(out, " ")
}

func (r *rules) Type() string { return "list" }
