// Orders is a service that writes to MongoDB and reads from Postgres, where two views keep each order
// with its customer's name, and the revenue. A write is answered once Postgres shows it.
//
//	export MONGODB_URL=mongodb://localhost/ POSTGRES_URL=postgres://localhost/shop
//	go run ./examples/orders
//
//	curl -X PUT localhost:8080/customers/00000000000000000000000c -d '{"name": "Ada"}'
//	curl -X PUT localhost:8080/orders/000000000000000000000001 -d '{"customer": "00000000000000000000000c", "cents": 500}'
//	curl localhost:8080/orders/000000000000000000000001
//	curl localhost:8080/revenue
//
// Other programs may read the tables order_summary and revenue too, also during a rebuild. Set MONGODB_DATABASE to use a
// database other than shop.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/sync/errgroup"
)

func main() {
	address := flag.String("listen", "localhost:8080", "the API's address")
	flag.Parse()
	if err := run(*address); err != nil {
		log.Fatal(err)
	}
}

func run(address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	client, err := mongo.Connect(options.Client().ApplyURI(os.Getenv("MONGODB_URL")))
	if err != nil {
		return err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	shop := client.Database(cmp.Or(os.Getenv("MONGODB_DATABASE"), "shop"))
	pool, err := pgxpool.New(ctx, os.Getenv("POSTGRES_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	return serve(ctx, address, api{shop, newModel(shop, pool)})
}

// serve runs the API and the stream until ctx ends or one of them fails. Every replica runs both: one
// holds the stream, and the others stand by.
func serve(ctx context.Context, address string, a api) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	log.Println("listening on", listener.Addr())
	server := &http.Server{Handler: a.handler(), ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: time.Minute}

	// The stream stops last, because requests wait for it.
	streaming, stopStream := context.WithCancel(context.WithoutCancel(ctx))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return a.model.run(streaming) })
	group.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	group.Go(func() error {
		defer stopStream()
		<-ctx.Done()
		return server.Shutdown(streaming) // The server's timeouts bound this wait.
	})
	return group.Wait()
}
