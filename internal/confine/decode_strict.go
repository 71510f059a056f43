package confine

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// DecodeStrict decodes what it can into a struct, and reports every unknown
// field and wrong type, where the JSON decoders stop at the first.
func DecodeStrict[T any](data []byte, into *T) field.ErrorList {
	var s shapeChecker
	s.decode(nil, data, reflect.ValueOf(into).Elem())
	return s.errs
}

type shapeChecker struct{ errs field.ErrorList }

func (s *shapeChecker) decode(path *field.Path, data json.RawMessage, into reflect.Value) {
	if string(bytes.TrimSpace(data)) == "null" {
		return
	}
	switch {
	case into.Kind() == reflect.Pointer:
		into.Set(reflect.New(into.Type().Elem()))
		s.decode(path, data, into.Elem())
	case into.Kind() == reflect.Slice:
		var items []json.RawMessage
		if s.unmarshal(path, data, &items, "a list") {
			into.Set(reflect.MakeSlice(into.Type(), len(items), len(items)))
			for i, item := range items {
				s.decode(path.Index(i), item, into.Index(i))
			}
		}
	case into.Kind() == reflect.Struct && into.Type() != reflect.TypeFor[metav1.Time]():
		var members map[string]json.RawMessage
		if s.unmarshal(path, data, &members, "a map") {
			s.decodeMembers(path, members, into)
		}
	case into.Kind() == reflect.Map && into.Type().Elem().Kind() == reflect.Slice:
		var members map[string]json.RawMessage
		if s.unmarshal(path, data, &members, "a map") {
			into.Set(reflect.MakeMap(into.Type()))
			for _, key := range slices.Sorted(maps.Keys(members)) {
				value := reflect.New(into.Type().Elem()).Elem()
				s.decode(path.Key(key), members[key], value)
				into.SetMapIndex(reflect.ValueOf(key), value)
			}
		}
	case into.Kind() == reflect.Bool:
		s.unmarshal(path, data, into.Addr().Interface(), "true or false")
	case into.Kind() == reflect.String:
		s.unmarshal(path, data, into.Addr().Interface(), "text; put it in quotes")
	default:
		s.unmarshal(path, data, into.Addr().Interface(), "of type "+into.Type().String())
	}
}

func (s *shapeChecker) decodeMembers(path *field.Path, members map[string]json.RawMessage, into reflect.Value) {
	known := jsonFields(into)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if target, found := known[name]; found {
			s.decode(path.Child(name), members[name], target)
		} else {
			s.errs = append(s.errs, field.Forbidden(path.Child(name),
				"unknown field; the fields here are "+strings.Join(slices.Sorted(maps.Keys(known)), ", ")))
		}
	}
}

func (s *shapeChecker) unmarshal(path *field.Path, data json.RawMessage, into any, want string) bool {
	if json.Unmarshal(data, into) != nil {
		s.errs = append(s.errs, field.TypeInvalid(path, data, "must be "+want))
		return false
	}
	return true
}

func jsonFields(value reflect.Value) map[string]reflect.Value {
	fields := map[string]reflect.Value{}
	for i := range value.NumField() {
		name, _, _ := strings.Cut(value.Type().Field(i).Tag.Get("json"), ",")
		if name != "" {
			fields[name] = value.Field(i)
		} else if value.Type().Field(i).Anonymous {
			maps.Copy(fields, jsonFields(value.Field(i)))
		}
	}
	return fields
}
