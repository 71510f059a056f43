package machine

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var errKilled = errors.New("killed")

// survey runs a whole life, and gives the last checkpoint in each state that the
// world could see. Those inside one atomic write are for rootfs to test.
func (b *box) survey() (steps []int, commands string) {
	step, last := 0, ""
	b.checkpoint = func() {
		files := b.tree(func(info fs.FileInfo) string {
			if info.IsDir() {
				return ""
			}
			return modified(info)
		})
		maps.DeleteFunc(files, func(file, _ string) bool { return strings.Contains(file, "/.") })
		journal, _ := os.ReadFile(b.journal)
		var now string
		b.world.with(func() { now = fmt.Sprint(files, string(journal), b.world.calls) })
		if step++; now != last {
			steps = append(steps, 0)
		}
		steps[len(steps)-1], last = step, now
	}
	commands = b.live()
	return steps, commands
}

// killAt stops join dead at one checkpoint.
func (b *box) killAt(step int) {
	b.checkpoint = func() {
		if step--; step == 0 {
			b.kills++
			panic(errKilled)
		}
	}
}

// live runs join, and reboots when told, until join succeeds.
func (b *box) live() (commands string) {
	attempt := func() (err error) {
		defer func() {
			if stop := recover(); stop == errKilled { //nolint:errorlint // It is the very value that was thrown.
				err = errKilled
			} else if stop != nil {
				panic(stop)
			}
		}()
		return b.join()
	}
	for range 3 {
		err := attempt()
		ran := b.commands()
		commands += ran
		switch {
		case strings.Contains(ran, "reboot"):
			if slices.Contains(b.world.states(), applied) {
				b.t.Error("it reported Applied before its reboot")
			}
			b.boot()
		case err == nil:
			return commands
		case !errors.Is(err, errKilled):
			b.t.Fatal(err)
		}
	}
	b.t.Fatalf("it did not finish:\n%s", &b.output)
	return ""
}

func TestKilledAtEveryStep(t *testing.T) {
	t.Parallel()
	serial := regexp.MustCompile(`-[0-9a-f]{12}\.pem`)
	layout := func(b *box) (files []string) {
		for file, mode := range b.tree(func(info fs.FileInfo) string { return info.Mode().String() }) {
			files = append(files, serial.ReplaceAllString(file, ".pem")+" "+mode)
		}
		return slices.Sorted(slices.Values(files))
	}
	for name, prepare := range map[string]func(*testing.T) *box{
		"new": func(t *testing.T) *box { return newBox(t, newWorld(t)) },
		"new, with a reboot": func(t *testing.T) *box {
			w := newWorld(t)
			w.offer("first", true)
			return newBox(t, w)
		},
		"reprovisioned": func(t *testing.T) *box {
			w, b := joinedBox(t)
			w.with(func() { w.enrolled, w.holders = "", nil })
			return b
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			whole := prepare(t)
			steps, want := whole.survey()
			for _, step := range steps {
				t.Run(fmt.Sprint(step), func(t *testing.T) {
					b := prepare(t)
					b.killAt(step)
					commands := b.live()
					expect(t, "kills", b.kills, 1)
					expect(t, "files", layout(b), layout(whole))
					expect(t, "contents", b.read(secretFile)+" "+b.read("/etc/motd"), "first welcome")
					expect(t, "the kubelet's key", b.kubeletKey(), b.world.enrolled)
					expect(t, "reboots", strings.Count(commands, "reboot"), strings.Count(want, "reboot"))
					expect(t, "the last report", b.world.reports[len(b.world.reports)-1].State, applied)
					for command := range strings.Lines(want) {
						expect(t, "ran "+command, strings.Contains(commands, command), true)
					}
				})
			}
		})
	}
}
