package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/tidemark-cdc/tidemark/pipeline"
)

const (
	requestTimeout = 10 * time.Second
	waitTimeout    = 3 * time.Second // for Postgres to show a write
	maxBodyBytes   = 4 << 10
	maxCents       = 1_000_000_000
)

type api struct {
	shop  *mongo.Database
	model *model
}

func (a api) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /customers/{id}", put[Customer](a, "customers"))
	mux.HandleFunc("PUT /orders/{id}", put[Order](a, "orders"))
	mux.HandleFunc("DELETE /orders/{id}", a.deleteOrder)
	mux.HandleFunc("GET /orders/{id}", a.getOrder)
	mux.HandleFunc("GET /revenue", func(w http.ResponseWriter, r *http.Request) {
		a.read(w, r, `select json_build_object('cents', cents) from revenue`)
	})
	return http.TimeoutHandler(http.MaxBytesHandler(mux, maxBodyBytes), requestTimeout, "timed out\n")
}

// Data that Postgres would reject must not reach MongoDB, because it would halt the stream.
func (c Customer) validate() error {
	if c.Name == "" || strings.ContainsRune(c.Name, 0) {
		return errors.New("a customer needs a name, without NUL")
	}
	return nil
}

func (o Order) validate() error {
	if o.Customer.IsZero() || o.Cents < 0 || o.Cents > maxCents {
		return errors.New("an order needs a customer, and from 0 to a billion cents")
	}
	return nil
}

// put creates or replaces a document. The client chooses the id, so it can repeat a request that failed.
func put[T interface{ validate() error }](a api, collection string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var document T
		id, err := bson.ObjectIDFromHex(r.PathValue("id"))
		if err == nil {
			err = json.NewDecoder(r.Body).Decode(&document)
		}
		if err == nil {
			err = document.validate()
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		a.write(w, r, func(ctx context.Context) error {
			_, err := a.shop.Collection(collection).ReplaceOne(ctx, bson.M{"_id": id}, document, options.Replace().SetUpsert(true))
			return err
		})
	}
}

func (a api) deleteOrder(w http.ResponseWriter, r *http.Request) {
	id, err := bson.ObjectIDFromHex(r.PathValue("id"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	a.write(w, r, func(ctx context.Context) error {
		_, err := a.shop.Collection("orders").DeleteOne(ctx, bson.M{"_id": id})
		return err
	})
}

func (a api) getOrder(w http.ResponseWriter, r *http.Request) {
	id, err := bson.ObjectIDFromHex(r.PathValue("id"))
	if err != nil {
		http.NotFound(w, r)
		return
	}
	a.read(w, r, `select row_to_json(o) from order_summary o where id = $1`, id.Hex())
}

// write answers 204 once Postgres shows the change, and 202 if it is made but Postgres is behind.
func (a api) write(w http.ResponseWriter, r *http.Request, change func(context.Context) error) {
	session, err := a.shop.Client().StartSession()
	if err != nil {
		fail(w, err)
		return
	}
	defer session.EndSession(r.Context())
	if err := change(mongo.NewSessionContext(r.Context(), session)); err != nil {
		fail(w, err)
		return
	}

	ctx, cancel := context.WithTimeout(r.Context(), waitTimeout)
	defer cancel()
	if err := pipeline.WaitFor(ctx, a.model.name, a.model.source, a.model.sink, session.OperationTime()); err != nil {
		log.Println(err)
		w.WriteHeader(http.StatusAccepted)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// read answers with the JSON that a query makes.
func (a api) read(w http.ResponseWriter, r *http.Request, query string, args ...any) {
	var body []byte
	switch err := a.model.pool.QueryRow(r.Context(), query, args...).Scan(&body); {
	case errors.Is(err, pgx.ErrNoRows):
		http.NotFound(w, r)
	case err != nil:
		fail(w, err)
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(body, '\n')) // It fails only if the client has gone.
	}
}

func fail(w http.ResponseWriter, err error) {
	log.Println(err)
	http.Error(w, "try again later", http.StatusServiceUnavailable)
}
