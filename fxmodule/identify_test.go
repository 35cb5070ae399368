package leaderfx

import (
	"runtime/debug"
	"strings"
	"testing"
)

func TestWhichBuildsAreOneProgram(t *testing.T) {
	ofPackage := func(module, version, path string) *debug.BuildInfo {
		return &debug.BuildInfo{Path: module + path, Main: debug.Module{Path: module, Version: version}}
	}
	ofFiles := func(module string) *debug.BuildInfo {
		return &debug.BuildInfo{Path: "command-line-arguments", Deps: []*debug.Module{
			{Path: "a.example/lib", Version: "v1.0.0", Replace: &debug.Module{Path: "../lib", Version: "(devel)"}},
			{Path: module, Version: "(devel)"},
		}}
	}
	api, _ := identify(ofPackage("example.com/shop", "v1.0.0", "/cmd/api"))
	for name, c := range map[string]struct {
		build   *debug.BuildInfo
		differs bool
	}{
		"a later build":             {ofPackage("example.com/shop", "v1.1.0", "/cmd/api"), false},
		"a later major version":     {ofPackage("example.com/shop/v2", "v2.0.0", "/cmd/api"), false},
		"a build from files":        {ofFiles("example.com/shop"), false},
		"another command":           {ofPackage("example.com/shop", "v1.0.0", "/cmd/worker"), true},
		"another module":            {ofPackage("example.com/blog", "v1.0.0", "/cmd/api"), true},
		"another module from files": {ofFiles("example.com/blog"), true},
	} {
		if other, known := identify(c.build); !known || api.differsFrom(other) != c.differs || other.differsFrom(api) != c.differs {
			t.Errorf("%s is %+v, beside %+v", name, other, api)
		}
	}
	for _, build := range []*debug.BuildInfo{nil, {}, {Path: "command-line-arguments"}} {
		if p, known := identify(build); known {
			t.Errorf("%+v was taken for %+v", build, p)
		}
	}
}

func FuzzProgramOf(f *testing.F) {
	f.Add("NONCE" + program{digest("a"), unknownPackage}.tag())
	f.Add("NONCE")
	f.Fuzz(func(t *testing.T, nonce string) {
		if p, tagged := programOf(nonce); tagged && (!strings.HasSuffix(nonce, p.tag()) || p.differsFrom(p)) {
			t.Fatalf("%q is taken for %+v", nonce, p)
		}
	})
}
