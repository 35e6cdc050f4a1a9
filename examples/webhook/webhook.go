package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/tidemark-cdc/tidemark/pipeline"
	"github.com/tidemark-cdc/tidemark/sinks/atleastonce"
)

// Order holds the fields that the endpoint gets.
type Order struct {
	Customer string `bson:"customer" json:"customer"`
	Cents    int64  `bson:"cents" json:"cents"`
}

// Webhook keeps the resource URL/KEY equal to each order.
type Webhook struct{ URL string }

// Write is the one method that a sink needs. It ignores a Drop, since the endpoint cannot delete all orders at once.
func (w Webhook) Write(ctx context.Context, changes []atleastonce.Change[Order]) (err error) {
	for _, c := range changes {
		switch c.Action {
		case atleastonce.Upsert:
			err = w.send(ctx, http.MethodPut, c)
		case atleastonce.Delete:
			err = w.send(ctx, http.MethodDelete, c)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w Webhook) send(ctx context.Context, method string, c atleastonce.Change[Order]) error {
	var body bytes.Buffer
	if c.Document != nil {
		if err := json.NewEncoder(&body).Encode(c.Document); err != nil {
			return pipeline.Permanent(err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, w.URL+"/"+url.PathEscape(c.Key), &body)
	if err != nil {
		return errors.New("WEBHOOK_URL is not a valid URL") // The error would quote it, with any password.
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", c.ID)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()

	switch status := response.StatusCode; {
	case status/100 == 2, status == http.StatusNotFound && method == http.MethodDelete:
		return nil
	case status == http.StatusUnprocessableEntity: // The endpoint will never take this order.
		return pipeline.Permanent(fmt.Errorf("the endpoint answered %s", response.Status))
	default: // The batch is retried.
		return fmt.Errorf("the endpoint answered %s", response.Status)
	}
}
