package compat

import (
	"fmt"
	"go/constant"
	"go/types"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"
)

// source is the product's packages. Unlike reflection, the type checker sees
// constants and unexported types.
type source []*packages.Package

var loadSource = sync.OnceValues(func() (source, error) {
	mode := packages.NeedName | packages.NeedTypes | packages.NeedSyntax | packages.NeedTypesInfo
	all, err := packages.Load(&packages.Config{Mode: mode}, "nodemoat/api/...", "nodemoat/internal/...")
	all = slices.DeleteFunc(all, func(p *packages.Package) bool { return strings.HasPrefix(p.PkgPath, "nodemoat/internal/testcluster") })
	for _, p := range all {
		if len(p.Errors) > 0 {
			return nil, p.Errors[0]
		}
	}
	return all, err
})

func product(t *testing.T) source {
	t.Helper()
	s, err := loadSource()
	check(t, err)
	return s
}

// declared yields what the packages under a folder declare at their top level.
func (s source) declared(folder string) iter.Seq[types.Object] {
	return func(yield func(types.Object) bool) {
		for _, p := range s {
			for _, name := range p.Types.Scope().Names() {
				if strings.HasPrefix(p.PkgPath, "nodemoat/"+folder) && !yield(p.Types.Scope().Lookup(name)) {
					return
				}
			}
		}
	}
}

// texts yields the string constants under a folder.
func (s source) texts(folder string) iter.Seq2[*types.Const, string] {
	return func(yield func(*types.Const, string) bool) {
		for declared := range s.declared(folder) {
			if c, is := declared.(*types.Const); is && c.Val().Kind() == constant.String && !yield(c, constant.StringVal(c.Val())) {
				return
			}
		}
	}
}

// shapeOf takes a type such as "internal/enroll.Welcome".
func (s source) shapeOf(t *testing.T, name string) *shape {
	t.Helper()
	for declared := range s.declared("") {
		if declared.Pkg().Path()+"."+declared.Name() == "nodemoat/"+name {
			return s.shape(declared.Type())
		}
	}
	t.Fatalf("there is no type %s; if it has moved, say where", name)
	return nil
}

// shape follows the rules of encoding/json.
func (s source) shape(of types.Type) *shape {
	plain := func(kind string) *shape { return &shape{terms: []string{kind}} }
	has := func(method string) bool {
		found, _, _ := types.LookupFieldOrMethod(of, true, nil, method)
		return found != nil
	}
	switch name := types.TypeString(types.Unalias(of), (*types.Package).Name); {
	case name == "v1.ObjectMeta":
		return plain("object")
	case name == "[]byte":
		return plain("base64")
	case name == "time.Time" || name == "v1.Time":
		return plain("time")
	case has("MarshalJSON") && !strings.HasPrefix(name, "*"):
		return plain("any")
	case has("MarshalText"):
		return plain("string")
	}
	switch under := of.Underlying().(type) {
	case *types.Pointer:
		return s.shape(under.Elem())
	case *types.Slice:
		return &shape{terms: []string{"array"}, item: s.shape(under.Elem())}
	case *types.Map:
		return &shape{terms: []string{"object"}, item: s.shape(under.Elem())}
	case *types.Struct:
		return s.structShape(under)
	case *types.Basic:
		for info, kind := range map[types.BasicInfo]string{types.IsBoolean: "boolean", types.IsInteger: "integer", types.IsFloat: "number"} {
			if under.Info()&info != 0 {
				return plain(kind)
			}
		}
		text := plain("string")
		for c, value := range s.texts("") {
			if of != types.Type(under) && types.Identical(c.Type(), of) {
				text.choices = append(text.choices, fmt.Sprintf("%q", value))
			}
		}
		return text
	}
	return plain("any")
}

func (s source) structShape(of *types.Struct) *shape {
	whole := &shape{terms: []string{"object"}, fields: map[string]*shape{}}
	for i := range of.NumFields() {
		field := of.Field(i)
		name, options, _ := strings.Cut(reflect.StructTag(of.Tag(i)).Get("json"), ",")
		if name == "-" || !field.Exported() && !field.Embedded() {
			continue
		}
		member := s.shape(field.Type())
		if name == "" && field.Embedded() {
			for name, inner := range member.fields {
				if whole.fields[name] == nil {
					whole.fields[name] = inner
				}
			}
			continue
		}
		if name == "" {
			name = field.Name()
		}
		if strings.Contains(options, "omit") {
			member.terms = append(member.terms, "optional")
		}
		whole.fields[name] = member
	}
	return whole
}
