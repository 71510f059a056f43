package confine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeyaml "sigs.k8s.io/yaml"

	"nodemoat/api/v1alpha1"
	"nodemoat/internal/prose"
)

// Marshal writes compiled policies as YAML for kubectl apply.
func Marshal(all []Compiled) ([]byte, error) {
	var out bytes.Buffer
	for _, compiled := range all {
		policy, err := document(struct {
			metav1.TypeMeta `json:",inline"`
			Metadata        metav1.ObjectMeta                         `json:"metadata"`
			Spec            admissionv1.ValidatingAdmissionPolicySpec `json:"spec"`
		}{compiled.Policy.TypeMeta, compiled.Policy.ObjectMeta, compiled.Policy.Spec})
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", compiled.Policy.Name, err)
		}
		binding, err := document(compiled.Binding)
		if err != nil {
			return nil, fmt.Errorf("encoding %s: %w", compiled.Binding.Name, err)
		}
		fmt.Fprintf(&out, "---\n%s---\n%s", policy, binding)
	}
	return out.Bytes(), nil
}

// MarshalPolicy writes a NodeAgentPolicy as a YAML document to edit, under some comment lines.
func MarshalPolicy(policy *v1alpha1.NodeAgentPolicy, comments ...string) ([]byte, error) {
	text, err := document(NewPolicy(policy.Name, policy.Spec))
	if err != nil {
		return nil, fmt.Errorf("encoding policy %q: %w", policy.Name, err)
	}
	out := bytes.NewBufferString("---\n")
	for _, comment := range comments {
		fmt.Fprintf(out, "# %s\n", prose.Printable(comment))
	}
	out.Write(text)
	return out.Bytes(), nil
}

func document[T any](value T) ([]byte, error) {
	node, err := YAMLNode(value)
	if err != nil {
		return nil, err
	}
	return EncodeYAML(node)
}

// EncodeYAML indents as kubectl does.
func EncodeYAML(node *yaml.Node) ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(node); err != nil {
		return nil, err
	}
	return out.Bytes(), encoder.Close()
}

// YAMLNode is a value's JSON form as block YAML with the fields in their
// declared order, quoted wherever Kubernetes would not read text.
func YAMLNode[T any](value T) (*yaml.Node, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, err
	}
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		return nil, err
	}
	node := root.Content[0]
	// TypeMeta declares kind first, which no one writes.
	if node.Kind == yaml.MappingNode && len(node.Content) >= 4 && node.Content[0].Value == "kind" {
		node.Content = slices.Concat(node.Content[2:4], node.Content[:2], node.Content[4:])
	}
	restyle(node)
	return node, nil
}

func restyle(node *yaml.Node) {
	node.Style = 0
	width := 0
	for _, child := range node.Content {
		restyle(child)
		width += len(child.Value) + 2
	}
	const shortList, longestBoolean = 60, len("false")
	switch {
	case node.Kind == yaml.SequenceNode && width <= shortList && !slices.ContainsFunc(node.Content, func(n *yaml.Node) bool { return n.Kind != yaml.ScalarNode }):
		node.Style = yaml.FlowStyle
	case node.Tag == "!!str" && len(node.Value) <= longestBoolean:
		// Kubernetes reads YAML 1.1, where y, n, on and off are booleans.
		if read, err := kubeyaml.YAMLToJSON([]byte(node.Value)); err != nil || !bytes.HasPrefix(read, []byte(`"`)) {
			node.Style = yaml.DoubleQuotedStyle
		}
	}
}
