package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"strings"
)

// comments are by "Type" and by "Type.Field".
type comments map[string]string

func readComments(source string) (comments, error) {
	file, err := parser.ParseFile(token.NewFileSet(), source, nil, parser.ParseComments)
	if err != nil {
		return nil, err
	}
	found := comments{}
	for _, declaration := range file.Decls {
		group, ok := declaration.(*ast.GenDecl)
		if !ok || group.Tok != token.TYPE {
			continue
		}
		spec := group.Specs[0].(*ast.TypeSpec)
		found[spec.Name.Name] = oneLine(group.Doc)
		if structure, ok := spec.Type.(*ast.StructType); ok {
			for _, field := range structure.Fields.List {
				for _, name := range field.Names {
					found[spec.Name.Name+"."+name.Name] = oneLine(field.Doc)
				}
			}
		}
	}
	return found, nil
}

func oneLine(comment *ast.CommentGroup) string {
	return strings.Join(strings.Fields(comment.Text()), " ")
}

// plainFields describes the fields that need no comment in Go, where their type's is in sight.
func plainFields() comments {
	const patterns = `: an exact key, a prefix with a trailing "*", or "*.domain/..." for subdomains.`
	return comments{
		"AccountReference.Namespace": "The ServiceAccount's namespace.",
		"AccountReference.Name":      "The ServiceAccount's name.",
		"MirrorPodRule.Namespaces":   "Namespaces in which a kubelet may mirror its static pods.",
		"Keys.Labels":                "Labels that may be added, changed or removed" + patterns,
		"Keys.Annotations":           "Annotations that may be added, changed or removed" + patterns,
		"Keys.Finalizers":            "Finalizers that may be added or removed" + patterns,
		"NodeRule.Taints":            "Taints that may be added, changed or removed" + patterns,
		"PodRule.Delete":             "Delete allows deleting the pods on the caller's node.",
		"UnconfinedRule.Reason":      "Why these resources are left to RBAC.",
		"SharedRead.Resources":       "Any of those under ownNode, but for nodes/proxy.",
		"SharedRead.Namespace":       "Namespace is empty for all namespaces.",
	}
}
