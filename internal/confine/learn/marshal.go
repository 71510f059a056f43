package learn

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"nodemoat/internal/confine"
)

// Marshal writes the draft as a YAML document, with its evidence in comments.
func (d *Draft) Marshal() ([]byte, error) {
	root, err := confine.YAMLNode(d.Policy)
	if err != nil {
		return nil, fmt.Errorf("encoding policy %q: %w", d.Policy.Name, err)
	}
	d.comment(root.Content[len(root.Content)-1], "")

	out := bytes.NewBufferString("---\n")
	fmt.Fprintf(out, "# Drafted from %s. Review it: a compromised node writes to the log too.\n", d.Evidence)
	if len(d.NotLearned) > 0 {
		out.WriteString("# Some were not learned, and Deny may refuse those; nodemoat learn --policy lists them.\n")
	}
	text, err := confine.EncodeYAML(root)
	if err != nil {
		return nil, fmt.Errorf("encoding policy %q: %w", d.Policy.Name, err)
	}
	return append(out.Bytes(), text...), nil
}

// comment reports whether the node got a comment of its own.
func (d *Draft) comment(node *yaml.Node, path string) bool {
	text := d.comments[path]
	switch node.Kind {
	case yaml.ScalarNode:
		node.LineComment = text
	case yaml.SequenceNode:
		for i, element := range node.Content {
			if d.comment(element, item(path, i)) {
				node.Style = 0
			}
		}
	case yaml.MappingNode:
		// The node and pods rules need a comment only where no key carries one.
		if len(node.Content) == 0 {
			node.Style, node.LineComment = yaml.FlowStyle, text
		} else if strings.HasSuffix(path, "]") {
			node.HeadComment = text
		}
		if path != "" {
			path += "."
		}
		for i := 0; i < len(node.Content); i += 2 {
			d.comment(node.Content[i+1], path+node.Content[i].Value)
		}
	}
	return text != ""
}
