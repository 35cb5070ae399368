package zkstore

import "github.com/tenure/tenure/internal/linked"

func init() { linked.Stores = append(linked.Stores, "*zkstore.Store") }
