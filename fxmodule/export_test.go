package leaderfx

import (
	"runtime/debug"

	"go.uber.org/fx"

	"github.com/tenure/tenure/leader"
)

// PopulateStore gets the store of the application's only elector.
func PopulateStore(store *leader.Store) fx.Option {
	return fx.Invoke(func(p campaignParams) { *store = p.Candidacies[0].store })
}

// AsProgram returns store as [Module] uses it in the program with this main package.
func AsProgram(mainPackage string, store leader.Store) leader.Store {
	self, _ := identify(&debug.BuildInfo{Path: mainPackage, Main: debug.Module{Path: "example.com/shop"}})
	return self.reserve(store)
}
