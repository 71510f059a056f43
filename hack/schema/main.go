// Command schema writes the JSON Schema of policy files, from the API's types and their comments.
package main

import (
	"encoding/json"
	"fmt"
	"os"
)

//go:generate go run . ../../api/v1alpha1/nodeagentpolicy.go ../../deploy/schema/nodeagentpolicy.schema.json

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: schema TYPES.go OUTPUT")
		os.Exit(2)
	}
	data, err := generate(os.Args[1])
	if err == nil {
		err = os.WriteFile(os.Args[2], data, 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "schema:", err)
		os.Exit(1)
	}
}

func generate(source string) ([]byte, error) {
	comments, err := readComments(source)
	if err != nil {
		return nil, err
	}
	policy, err := policySchema(comments)
	if err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(policy, "", "  ")
	return append(data, '\n'), err
}
