package sandbox

import (
	"os"
	"testing"
)

func TestOnlyOneBuildsCopiesStayInTheCache(t *testing.T) {
	s := &Sandbox{cacheDir: tree(t, map[string]string{"host-parts/debian-v1-0/file": ""})}
	filled := 0
	get := func(build, name string) string {
		dir, err := s.CachedCopy(t.Context(), build, name, func(dir string) error {
			filled++
			return os.Mkdir(dir, 0o700)
		})
		if err != nil {
			t.Fatal(err)
		}
		return dir
	}
	one, two := get("aa", "one"), get("aa", "two")
	if get("aa", "one") != one || one == two || !exists(two) || filled != 2 {
		t.Errorf("two names of one build gave %s and %s, filled %d times", one, two, filled)
	}
	newer := get("aab", "one")
	left, _ := subfolders(partsDir(s.cacheDir))
	if !exists(newer) || !exists(partsDir(s.cacheDir)+"/debian-v1-0") || len(left) != 2 {
		t.Errorf("after another build, the cache has %v", left)
	}
}
