package main

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"nodemoat/api/v1alpha1"
)

// schema is the part of JSON Schema draft 7 that policies need. Editors know that draft best.
type schema struct {
	Draft         string             `json:"$schema,omitempty"`
	Title         string             `json:"title,omitempty"`
	Description   string             `json:"description,omitempty"`
	Type          string             `json:"type,omitempty"`
	Enum          []string           `json:"enum,omitempty"`
	Pattern       string             `json:"pattern,omitempty"`
	Items         *schema            `json:"items,omitempty"`
	MinItems      int                `json:"minItems,omitempty"`
	Required      []string           `json:"required,omitempty"`
	OneOf         []*schema          `json:"oneOf,omitempty"`
	MinProperties int                `json:"minProperties,omitempty"`
	Properties    map[string]*schema `json:"properties,omitempty"`
	Patterned     map[string]*schema `json:"patternProperties,omitempty"`
	Open          *bool              `json:"additionalProperties,omitempty"`
}

func policySchema(c comments) (*schema, error) {
	spec, err := c.schemaOf(reflect.TypeFor[v1alpha1.NodeAgentPolicySpec]())
	if err != nil {
		return nil, err
	}
	spec.Description = "What the agent may write. It narrows what RBAC grants, and never widens it."
	return &schema{
		Draft: "http://json-schema.org/draft-07/schema#", Title: v1alpha1.NodeAgentPolicyKind, Description: c[v1alpha1.NodeAgentPolicyKind],
		Type: "object", Open: new(false), Required: []string{"apiVersion", "kind", "metadata", "spec"},
		Properties: map[string]*schema{
			"apiVersion": {Type: "string", Enum: []string{v1alpha1.APIVersion}, Description: "The version of this format."},
			"kind":       {Type: "string", Enum: []string{v1alpha1.NodeAgentPolicyKind}, Description: "The kind of this document."},
			"metadata": {Type: "object", Required: []string{"name"}, Description: "Only the name is used.", Properties: map[string]*schema{
				"name": {Type: "string", Description: "The agent's name, in denials and reports."},
			}},
			"spec": spec,
		},
	}, nil
}

func (c comments) schemaOf(t reflect.Type) (s *schema, err error) {
	switch t.Kind() {
	case reflect.Pointer:
		return c.schemaOf(t.Elem())
	case reflect.Bool:
		s = &schema{Type: "boolean"}
	case reflect.String:
		s = &schema{Type: "string"}
	case reflect.Slice:
		s = &schema{Type: "array"}
		s.Items, err = c.schemaOf(t.Elem())
	case reflect.Map:
		s = &schema{Type: "object", Patterned: map[string]*schema{}}
		s.Patterned[".*"], err = c.schemaOf(t.Elem())
	case reflect.Struct:
		s = &schema{Type: "object", Open: new(false), Properties: map[string]*schema{}}
		err = c.addFields(s, t)
	default:
		err = fmt.Errorf("there is no schema for the type %s", t)
	}
	if err != nil {
		return nil, err
	}
	s.Description = c[t.Name()]
	narrow(s, t.Name())
	return s, nil
}

func (c comments) addFields(s *schema, t reflect.Type) error {
	var errs []error
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" {
			errs = append(errs, c.addFields(s, field.Type))
			continue
		}
		property, err := c.schemaOf(field.Type)
		if err != nil {
			return err
		}
		path := t.Name() + "." + field.Name
		if property.Description = cmp.Or(c[path], plainFields()[path], property.Description); property.Description == "" {
			errs = append(errs, fmt.Errorf("%s needs a comment, which editors will show", path))
		}
		// A group that is left out is the core group.
		if options != "omitempty" && name != "group" {
			s.Required = append(s.Required, name)
			if property.Items != nil {
				property.MinItems = 1
			}
		}
		s.Properties[name] = property
	}
	return errors.Join(errs...)
}

// narrow adds those of confine's checks that help most while typing.
func narrow(s *schema, typeName string) {
	either := func(a, b string) []*schema { return []*schema{{Required: []string{a}}, {Required: []string{b}}} }
	switch typeName {
	case "Mode":
		s.Enum = []string{string(v1alpha1.ModeAudit), string(v1alpha1.ModeWarn), string(v1alpha1.ModeDeny)}
	case "NodeAgentPolicySpec":
		s.OneOf = either("serviceAccount", "kubelet")
	case "Heartbeat":
		s.OneOf = either("daemonSet", "lease")
	case "NodeTie":
		s.MinProperties = 1
		s.Properties["name"].Pattern = `\{node\}`
	case "ReadRule":
		s.Properties["ownNode"].Items.Enum = []string{"pods", "pods/log", "secrets", "configmaps", "nodes/proxy"}
	}
}
