package release

import (
	"fmt"
	"strings"
	"testing"
)

func TestParsePlatforms(t *testing.T) {
	for list, want := range map[string]string{
		AllPlatforms: "[" + strings.ReplaceAll(AllPlatforms, ",", " ") + "] <nil>",
		"windows/arm64,linux/amd64,windows/arm64": "[linux/amd64 windows/arm64] <nil>",
		"linux": `[] the platform "linux" is not one of ` + AllPlatforms,
		"":      `[] the platform "" is not one of ` + AllPlatforms,
	} {
		if got := fmt.Sprint(ParsePlatforms(list)); got != want {
			t.Errorf("%q gives %s, want %s", list, got, want)
		}
	}
}

func TestCheckToolsNamesWhatIsMissing(t *testing.T) {
	t.Setenv("PATH", "")
	for system, wantDpkg := range map[string]bool{"linux": true, "darwin": false} {
		if err := CheckTools([]Platform{{system, "arm64"}}); strings.Contains(fmt.Sprint(err), "install dpkg") != wantDpkg {
			t.Errorf("for %s: %v", system, err)
		}
	}
}
