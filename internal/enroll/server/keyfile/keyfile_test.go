package keyfile

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/client-go/util/cert"

	"nodemoat/internal/pemfile"
)

func save(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// forms are one text as people save it.
func forms(t *testing.T, text string) []string {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	forms := []string{text, wide, "\uFEFF" + text, strings.TrimSpace(text), "# mine\n\n" + text + "\n\x1a"}
	for _, end := range []string{"\r\n", "\r", " \t\n  "} {
		forms = append(forms, strings.ReplaceAll(text, "\n", end))
	}
	return forms
}

func TestTokens(t *testing.T) {
	want := []string{"secret-0123456789", "secret/+#=9876543210"}
	for _, text := range forms(t, strings.Join(want, "\n")+"\n") {
		if got, err := Tokens(save(t, text)); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q gives %q, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		"\n# none\n":                             "file holds no token",
		"secret-0123456789\r\nsecret\r\n":        "file:2: a token has at least 16",
		"secret-0123456789 # old":                "file:1: a token has at most 512 visible ASCII characters, and no blank",
		"secret-0123456789é":                     "file:1:",
		strings.Repeat("secret", 100):            "file:1:",
		strings.Repeat("\n", pemfile.MaxBytes+1): "larger than 4 MiB",
	} {
		if _, err := Tokens(save(t, text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func TestCertificates(t *testing.T) {
	chain, key, err := cert.GenerateSelfSignedCertKey("join.example", nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range forms(t, string(key)+string(chain)) {
		path := save(t, text)
		if got, err := ReadAuthority(path); err != nil || got.PEM != string(chain) {
			t.Errorf("%.40q gives %q, %v", text, got.PEM, err)
		}
		if pair, err := ReadPair(path, path); err != nil || !pair.Last.IsCA || pair.TLS.Leaf.IsCA {
			t.Errorf("%.40q gives the wrong pair, or %v", text, err)
		}
	}
	for text, want := range map[string]string{
		string(key): "file holds no certificate",
		"\n" + string(chain[:100]) + "\n" + string(chain):                "file:2: the PEM block does not end",
		"-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n": "file:1: x509",
	} {
		if _, err := ReadAuthority(save(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzFiles(f *testing.F) {
	f.Add([]byte("secret-0123456789\r\n# old\n"))
	f.Add([]byte("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		tokens, err := parseTokens("file", pemfile.Tidy(data))
		if (err == nil) == (len(tokens) == 0) || slices.ContainsFunc(tokens, func(token string) bool { return strings.ContainsAny(token, " \r\n\x00") }) {
			t.Errorf("got %q, %v", tokens, err)
		}
		if authority, err := ParseAuthority("file", data); (err == nil) == (authority.PEM == "") {
			t.Errorf("got %q, %v", authority.PEM, err)
		}
	})
}
