package compat

import (
	"slices"
	"strings"
	"testing"
)

// shape describes JSON, be it from a Go type or from a schema.
type shape struct {
	// terms are the type, then whatever else a reader or writer relies on.
	terms   []string
	choices []string
	fields  map[string]*shape
	// item is that of an array or a map.
	item *shape
}

func (s *shape) itemPath(path string) string {
	if s.terms[0] == "array" {
		return path + "[]"
	}
	return path + ".*"
}

// facts gives each choice a line, so that another can be added.
func (s *shape) facts(path string) []string {
	facts := []string{path + " " + strings.Join(s.terms, " ")}
	for _, choice := range s.choices {
		facts = append(facts, path+" = "+choice)
	}
	for name, field := range s.fields {
		facts = append(facts, field.facts(path+"."+name)...)
	}
	if s.item != nil {
		facts = append(facts, s.item.facts(s.itemPath(path))...)
	}
	return facts
}

// compare lists the fields that none of the values has, and those that the shape lacks.
func (s *shape) compare(path string, values []any) (unused, unknown []string) {
	if len(values) == 0 {
		return []string{path}, nil
	}
	var items []any
	members := map[string][]any{}
	for _, value := range values {
		switch value := value.(type) {
		case []any:
			items = append(items, value...)
		case object:
			for name, member := range value {
				items, members[name] = append(items, member), append(members[name], member)
			}
		}
	}
	if s.item != nil {
		return s.item.compare(s.itemPath(path), items)
	}
	for name, field := range s.fields {
		a, b := field.compare(path+"."+name, members[name])
		unused, unknown = append(unused, a...), append(unknown, b...)
	}
	for name := range members {
		if len(s.fields) > 0 && s.fields[name] == nil {
			unknown = append(unknown, path+"."+name)
		}
	}
	slices.Sort(unused)
	slices.Sort(unknown)
	return unused, unknown
}

// isSampledBy fails unless the samples have every field, and no other.
func (s *shape) isSampledBy(t *testing.T, name string, values []any) {
	t.Helper()
	unused, unknown := s.compare(name, values)
	if len(unused) > 0 {
		t.Errorf("no stored sample has these fields; add a sample in a new folder under testdata/samples:\n%s", strings.Join(unused, "\n"))
	}
	if len(unknown) > 0 {
		t.Errorf("users have stored these fields, and this release would lose them:\n%s", strings.Join(unknown, "\n"))
	}
}

func TestShapesFindUnusedAndUnknownFields(t *testing.T) {
	t.Parallel()
	text := &shape{terms: []string{"string"}}
	item := &shape{terms: []string{"object"}, fields: map[string]*shape{"a": text, "b": text, "c": text}}
	list := &shape{terms: []string{"array"}, item: item}
	unused, unknown := list.compare("x", decode[[]any](t, `[[{a: "1"}], [{b: "2", d: "3"}]]`))
	if !slices.Equal(unused, []string{"x[].c"}) || !slices.Equal(unknown, []string{"x[].d"}) {
		t.Errorf("got %q unused and %q unknown", unused, unknown)
	}
}
