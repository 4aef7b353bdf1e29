package client_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ringfence-go/ringfence"
	"github.com/ringfence-go/ringfence/client"
)

func Example() {
	limiter, err := client.New(client.Config{Addrs: []string{"127.0.0.1:8081"}})
	if err != nil {
		log.Fatal(err)
	}
	defer limiter.Close()
	d, err := limiter.Allow(context.Background(), ringfence.Request{Rule: "vendor", Key: "acme"})
	fmt.Println(d.Allowed, err)
}
