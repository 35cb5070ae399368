package ginmw_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/tenure/tenure/ginmw"
	"github.com/tenure/tenure/leader"
	"github.com/tenure/tenure/leader/memstore"
)

func Example() {
	e, err := leader.New(memstore.New(), "billing")
	if err != nil {
		log.Fatal(err)
	}
	router := gin.New()

	leader := ginmw.New(e)
	router.GET("/healthz", leader.Health()) // added before Use, so every node serves it
	router.Use(leader.Only())
	router.POST("/charge", func(c *gin.Context) {
		token, _ := ginmw.Token(c)
		c.JSON(http.StatusOK, gin.H{"token": token})
	})

	charge := func() int {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/charge", nil))
		return w.Code
	}
	fmt.Println("before the election:", charge())
	ctx := context.Background()
	if err := e.Start(); err != nil {
		log.Fatal(err)
	}
	defer func() { _ = e.Stop(ctx) }()
	if _, err := e.WaitForLeader(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("as the leader:", charge())
	// Output:
	// before the election: 503
	// as the leader: 200
}

// Gin copies a router's middleware into a group at the moment that it makes the group.
func Example_groups() {
	e, err := leader.New(memstore.New(), "billing") // not started, so it does not lead
	if err != nil {
		log.Fatal(err)
	}
	router := gin.New()

	guard := ginmw.New(e)
	public := router.Group("/public") // made before Use, so every node serves its routes
	router.Use(guard.Only())
	billing := router.Group("/billing") // made after Use, so only the leader does

	for _, group := range []*gin.RouterGroup{public, billing} {
		group.GET("", func(*gin.Context) {})
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, group.BasePath(), nil))
		fmt.Println(group.BasePath(), w.Code)
	}
	// Output:
	// /public 200
	// /billing 503
}
