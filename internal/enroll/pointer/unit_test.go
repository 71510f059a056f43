package pointer

import (
	"regexp"
	"testing"
)

func FuzzParseServer(f *testing.F) {
	for text, want := range map[string]Server{
		"https://join.example":          "https://join.example",
		" HTTPS://Join.Example.:22623/": "https://join.example.:22623",
		"https://192.0.2.1:443":         "https://192.0.2.1:443",
		"https://[2001:DB8::1]:443":     "https://[2001:db8::1]:443",
		"":                              "",
		"join.example:22623":            "",
		"http://join.example":           "",
		"https://":                      "",
		"https://2001:db8::1":           "",
		"https://[fe80::1%25eth0]":      "",
		"https://user@join.example":     "",
		"https://join.example/config/a": "",
		"https://join.example?a":        "",
		"https://join.example:65536":    "",
		"https://a';reboot;'":           "",
	} {
		if got, err := ParseServer(text); got != want || (err == nil) != (want != "") {
			f.Errorf("%q gives %q, %v; want %q", text, got, err, want)
		}
		f.Add(text)
	}
	plain := regexp.MustCompile(`^https://[-a-z0-9.:\[\]]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		server, err := ParseServer(text)
		if again, _ := ParseServer(string(server)); err == nil && (again != server || !plain.MatchString(string(server))) {
			t.Errorf("got %q, and then %q", server, again)
		}
	})
}
