//go:build !node

package apply_test

import "testing"

func runTests(m *testing.M) int { return m.Run() }
