package linked_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	leaderfx "github.com/tenure/tenure/fxmodule"
	"github.com/tenure/tenure/internal/linked/testdata/pgstore"
	"github.com/tenure/tenure/internal/testenv"
)

// This test cannot be among those of leaderfx, which link Tenure's pgstore.
func TestApplicationMayHaveAPgstoreOfItsOwn(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: testenv.FreeAddr(t)})
	testenv.CloseLater(t, rdb)
	app := fx.New(fx.NopLogger, fx.Supply(rdb, new(pgstore.Store)), fx.Provide(leaderfx.Module), leaderfx.Campaign)
	testenv.Must(t, app.Err())
}
