package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
)

func resourcesPage(definitions string) (string, error) {
	files, err := os.ReadDir(definitions)
	if err != nil {
		return "", err
	}
	page := fmt.Sprintf("# Custom resources\n\nEvery field of the kinds in `%s` that the chart installs. `kubectl explain` has the same text. "+
		"[NodeAgentPolicy](policy.md) and [Baseline](reports.md#baselines) are files, and have pages of their own.\n", v1alpha1.APIVersion)
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(definitions, file.Name()))
		if err != nil {
			return "", err
		}
		var crd apiextensionsv1.CustomResourceDefinition
		if err := yaml.UnmarshalStrict(data, &crd); err != nil {
			return "", fmt.Errorf("reading %s: %w", file.Name(), err)
		}
		if len(crd.Spec.Versions) != 1 {
			return "", fmt.Errorf("%s has %d versions, and the page has room for one", file.Name(), len(crd.Spec.Versions))
		}
		page += kindSection(crd.Spec)
	}
	return page, nil
}

func kindSection(crd apiextensionsv1.CustomResourceDefinitionSpec) string {
	schema := *crd.Versions[0].Schema.OpenAPIV3Schema
	section := fmt.Sprintf("\n## %s\n\n%s\n\nScope: %s. In kubectl: `%s`.%s\n\n| Field | Type | Meaning |\n|---|---|---|\n", crd.Names.Kind,
		plain(strings.Join(strings.Fields(schema.Description), " ")), crd.Scope,
		strings.Join(append([]string{crd.Names.Plural}, crd.Names.ShortNames...), "`, `"), constraints(schema))
	for _, shared := range []string{"apiVersion", "kind", "metadata"} {
		delete(schema.Properties, shared)
	}
	return section + fieldRows("", schema)
}

func fieldRows(prefix string, parent apiextensionsv1.JSONSchemaProps) (rows string) {
	for _, name := range slices.Sorted(maps.Keys(parent.Properties)) {
		field, path := parent.Properties[name], prefix+name
		kind, meaning, inner := typeOf(field), plain(field.Description)+constraints(field), field
		if slices.Contains(parent.Required, name) {
			kind += ", required"
		}
		if field.Items != nil {
			path, inner = path+"[]", *field.Items.Schema
			meaning += constraints(inner)
		}
		switch path {
		case "status.conditions[]":
			rows += row(code(path), kind, meaning+" Kubernetes' usual conditions.")
		case "spec.selector":
			rows += row(code(path), kind, meaning+" Kubernetes' usual label selector.")
		default:
			rows += row(code(path), kind, meaning) + fieldRows(path+".", inner)
		}
	}
	return rows
}

func typeOf(field apiextensionsv1.JSONSchemaProps) string {
	switch {
	case field.Items != nil:
		return "list of " + typeOf(*field.Items.Schema) + "s"
	case field.AdditionalProperties != nil && field.AdditionalProperties.Schema != nil:
		return "map of " + typeOf(*field.AdditionalProperties.Schema) + "s"
	case field.Format == "date-time":
		return "time"
	}
	return field.Type
}

// constraints says in sentences what the API server enforces, but for patterns and lengths.
func constraints(field apiextensionsv1.JSONSchemaProps) (text string) {
	var values []string
	for _, value := range field.Enum {
		values = append(values, literal(value))
	}
	if len(values) > 0 {
		text += " One of " + strings.Join(values, ", ") + "."
	}
	if field.Default != nil {
		text += " Default: " + literal(*field.Default) + "."
	}
	for _, most := range []*int64{field.MaxItems, field.MaxProperties} {
		if most != nil {
			text += fmt.Sprintf(" At most %d.", *most)
		}
	}
	for _, rule := range field.XValidations {
		if rule.Message != "" {
			text += " Checked: " + plain(rule.Message) + "."
		}
	}
	return text
}

func literal(value apiextensionsv1.JSON) string { return code(strings.Trim(string(value.Raw), `"`)) }
