package snapshot

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"nodemoat/internal/snapshot/jsontree"
)

func isKustomizationFile(name string) bool {
	return name == "kustomization.yaml" || name == "kustomization.yml" || name == "Kustomization"
}

// isKustomize is true of kustomize's own configuration, which never reaches a cluster.
func isKustomize(t typeMeta) bool {
	return groupOf(t.apiVersion) == "kustomize.config.k8s.io" || t == typeMeta{kind: "Kustomization"}
}

// addKustomization has the file read like any other too, as its name may be a coincidence.
func (f *finder) addKustomization(path string) {
	if identity := RealPath(path); f.files[identity] == nil {
		f.add(identity, &input{name: path})
		f.kustomizations = append(f.kustomizations, path)
	}
}

// checkKustomizations leaves patches out of the inputs, and reports the
// kustomizations whose result differs from the files as they are.
func (f *finder) checkKustomizations() {
	for _, path := range f.kustomizations {
		// A broken file is reported when it is read as an input.
		text, _ := os.ReadFile(path)
		documents, _ := Documents(path, bytes.NewReader(text))
		for _, document := range documents {
			f.checkKustomization(document, filepath.Dir(path))
		}
	}
	f.kustomizations = nil
}

func (f *finder) checkKustomization(document Document, folder string) {
	v, _, err := new(jsontree.Tree).Parse(document.JSON, 1)
	if t := typeOf(v); err != nil || t.kind != "" && !isKustomize(t) {
		return
	}
	f.dropPatches(v, folder)
	if changes := f.unappliedFields(v, folder); len(changes) > 0 {
		f.unknowns = append(f.unknowns, Unknown{Origin: document.Origin.At(changes[0]), Message: fmt.Sprintf(
			"the kustomization in %s was not applied (%s); scan its result: kubectl kustomize %s | nodemoat scan -",
			folder, strings.Join(changes, ", "), shellWord(folder))})
	}
}

func (f *finder) dropPatches(kustomization jsontree.Value, folder string) {
	for _, field := range []string{"patches", "patchesStrategicMerge", "patchesJson6902"} {
		for patch := range kustomization.Field(field).Elements() {
			if patch.Kind() == jsontree.Object {
				patch = patch.Field("path")
			}
			if file := f.files[RealPath(filepath.Join(folder, patch.Text()))]; file != nil && !file.named {
				f.drop(file)
			}
		}
	}
}

// unappliedFields are those that can change who may do what, or where.
func (f *finder) unappliedFields(kustomization jsontree.Value, folder string) []string {
	var fields []string
	for _, field := range []string{
		"namespace", "namePrefix", "nameSuffix", "patches", "patchesStrategicMerge", "patchesJson6902",
		"replacements", "vars", "components", "transformers", "generators", "helmCharts",
	} {
		if v := kustomization.Field(field); v.Exists() && !slices.Contains([]string{"null", "[]", `""`}, string(v.Raw())) {
			fields = append(fields, field)
		}
	}
	for _, field := range []string{"resources", "bases"} {
		for resource := range kustomization.Field(field).Elements() {
			if path := RealPath(filepath.Join(folder, resource.Text())); f.files[path] == nil && !f.folders[path] {
				fields = append(fields, field)
				break
			}
		}
	}
	return fields
}
