package compat

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"nodemoat/internal/testcluster/testchart"
)

type schema = apiextensionsv1.JSONSchemaProps

// schemaShape puts a field's limits and default on its own line, so that a
// tighter limit is a changed line and not a new one.
func schemaShape(t *testing.T, of schema, definitions apiextensionsv1.JSONSchemaDefinitions) *shape {
	if of.Ref != nil {
		of = definitions[strings.TrimPrefix(*of.Ref, "#/definitions/")]
	}
	s := &shape{terms: []string{cmp.Or(of.Type, "any")}, fields: map[string]*shape{}}
	for _, choice := range of.Enum {
		s.choices = append(s.choices, string(choice.Raw))
	}
	if len(of.Enum) > 0 {
		s.terms = append(s.terms, "choice")
	}
	if len(of.XValidations) > 0 {
		s.terms = append(s.terms, fmt.Sprint("rules=", len(of.XValidations)))
	}
	if len(of.Required) > 0 {
		s.terms = append(s.terms, "requires="+strings.Join(slices.Sorted(slices.Values(of.Required)), ","))
	}
	for name, property := range of.Properties {
		s.fields[name] = schemaShape(t, property, definitions)
	}
	if of.Items != nil {
		s.item = schemaShape(t, *of.Items.Schema, definitions)
	} else if more := of.AdditionalProperties; more != nil && more.Schema != nil {
		s.item = schemaShape(t, *more.Schema, definitions)
	}
	limits := decode[object](t, encode(t, of))
	for _, name := range strings.Fields("$schema additionalProperties definitions description enum items properties required title type x-kubernetes-validations") {
		delete(limits, name)
	}
	if len(limits) > 0 {
		s.terms = append(s.terms, encode(t, limits))
	}
	return s
}

func TestCustomResourceDefinitions(t *testing.T) {
	t.Parallel()
	stored := map[string][]any{}
	for _, path := range samples(t, "resources.yaml") {
		for _, resource := range documents[object](t, read(t, path)) {
			kind := fmt.Sprint(resource["apiVersion"], " ", resource["kind"])
			stored[kind] = append(stored[kind], resource)
		}
	}
	var facts []string
	for _, path := range glob(t, filepath.Join(testchart.Dir(t), "definitions", "*.yaml")) {
		spec := documents[apiextensionsv1.CustomResourceDefinition](t, read(t, path))[0].Spec
		for _, version := range spec.Versions {
			if !version.Served {
				continue
			}
			name := version.Name + "/" + spec.Names.Kind
			facts = append(facts, fmt.Sprintf("%s is %s in %s", name, spec.Scope, spec.Group))
			for _, word := range slices.Concat([]string{spec.Names.Plural, spec.Names.Singular}, spec.Names.ShortNames, spec.Names.Categories) {
				facts = append(facts, name+" answers to "+word)
			}
			if version.Subresources != nil && version.Subresources.Status != nil {
				facts = append(facts, name+" has the subresource status")
			}
			s := schemaShape(t, *version.Schema.OpenAPIV3Schema, nil)
			s.isSampledBy(t, name, stored[spec.Group+"/"+version.Name+" "+spec.Names.Kind])
			facts = append(facts, s.facts(name)...)
		}
	}
	pin(t, "resources", facts)
}

func TestChart(t *testing.T) {
	t.Parallel()
	root := decode[schema](t, read(t, filepath.Join(testchart.Dir(t), "values.schema.json")))
	facts := schemaShape(t, root, root.Definitions).facts("values")
	facts = append(facts, defaults(t, "values", decode[object](t, read(t, filepath.Join(testchart.Dir(t), "values.yaml"))))...)

	// Users' own objects refer to these, and an upgrade cannot change a selector or a roleRef.
	for _, o := range documents[struct {
		Kind     string
		Metadata metav1.ObjectMeta
		RoleRef  object
		Spec     struct{ Selector object }
	}](t, testchart.Render(t, everyRole()...)) {
		switch name := o.Kind + " " + o.Metadata.Name; {
		case o.Kind == "Deployment":
			facts = append(facts, name+" selects "+encode(t, o.Spec.Selector))
		case o.RoleRef != nil:
			facts = append(facts, fmt.Sprint(name, " refers to ", o.RoleRef["kind"], " ", o.RoleRef["name"]))
		case o.Kind == "Service" || o.Kind == "ServiceAccount" || name == "ClusterRole nodemoat-agent":
			facts = append(facts, name)
		}
	}
	pin(t, "chart", facts)
}

func everyRole() []string {
	return []string{"--set", "roles.webhook.enabled=true,webhook.tlsSecret=tls," +
		"roles.serve.enabled=true,serve.tlsSecret=tls,serve.url=https://join.invalid,serve.apiServer=https://api.invalid"}
}

func defaults(t *testing.T, path string, values object) (facts []string) {
	for name, value := range values {
		if inner, is := value.(object); is {
			facts = append(facts, defaults(t, path+"."+name, inner)...)
		} else {
			facts = append(facts, path+"."+name+" defaults to "+encode(t, value))
		}
	}
	return facts
}
