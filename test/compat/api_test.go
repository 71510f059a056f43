package compat

import (
	"fmt"
	"go/types"
	"regexp"
	"strings"
	"testing"

	"nodemoat/internal/scan"
	"nodemoat/internal/scan/reach"
)

func TestGoAPI(t *testing.T) {
	t.Parallel()
	var facts []string
	for declared := range product(t).declared("api/") {
		if declared.Exported() {
			facts = append(facts, apiFacts(declared)...)
		}
	}
	pin(t, "api", facts)
}

func apiFacts(declared types.Object) []string {
	qualify := func(p *types.Package) string {
		if p == declared.Pkg() {
			return ""
		}
		return p.Path()
	}
	text := func(of types.Type) string { return types.TypeString(withoutNames(of), qualify) }
	name := declared.Pkg().Name() + "." + declared.Name()
	if c, is := declared.(*types.Const); is {
		return []string{fmt.Sprintf("%s const %s = %s", name, text(c.Type()), c.Val().ExactString())}
	}
	if _, is := declared.(*types.TypeName); !is {
		return []string{name + " " + text(declared.Type())}
	}
	named, isNamed := declared.Type().(*types.Named)
	if !isNamed {
		return []string{name + " type = " + text(types.Unalias(declared.Type()))}
	}
	facts := []string{name + " type " + text(named.Underlying())}
	if fields, is := named.Underlying().(*types.Struct); is {
		facts[0] = name + " type struct"
		for field := range fields.Fields() {
			if field.Embedded() {
				facts = append(facts, name+" embeds "+text(field.Type()))
			} else if field.Exported() {
				facts = append(facts, name+"."+field.Name()+" "+text(field.Type()))
			}
		}
	}
	for method := range named.Methods() {
		if method.Exported() {
			facts = append(facts, fmt.Sprintf("%s.%s (%s) %s", name, method.Name(), text(method.Signature().Recv().Type()), text(method.Type())))
		}
	}
	return facts
}

// withoutNames drops the names of a function's parameters, which no caller sees.
func withoutNames(of types.Type) types.Type {
	signature, is := of.(*types.Signature)
	if !is {
		return of
	}
	strip := func(tuple *types.Tuple) *types.Tuple {
		var bare []*types.Var
		for v := range tuple.Variables() {
			bare = append(bare, types.NewParam(0, nil, "", v.Type()))
		}
		return types.NewTuple(bare...)
	}
	return types.NewSignatureType(nil, nil, nil, strip(signature.Params()), strip(signature.Results()), signature.Variadic())
}

// TestNames pins what selectors, baselines, alerts and provisioning scripts spell out.
func TestNames(t *testing.T) {
	t.Parallel()
	key := regexp.MustCompile(`^([a-z]+\.)*nodemoat\.internal/[\w-]+$`)
	file := regexp.MustCompile(`^/(etc|opt|var/lib)/nodemoat(/[\w./-]+)?$|^nodemoat-\w+\.service$`)
	var facts []string
	for c, value := range product(t).texts("") {
		switch {
		case key.MatchString(value):
			facts = append(facts, "key "+value)
		case file.MatchString(value):
			facts = append(facts, "file "+value)
		case c.Pkg().Path() == "nodemoat/internal/confine" && strings.HasPrefix(c.Name(), "Rule"):
			facts = append(facts, "denial "+value)
		}
	}
	for _, rule := range scan.Rules() {
		facts = append(facts, "rule "+rule.ID)
	}
	for _, kind := range reach.StepKinds() {
		facts = append(facts, "step "+kind)
	}
	pin(t, "names", facts)
}
