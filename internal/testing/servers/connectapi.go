package servers

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
)

var errNoSuchResource = errors.New("the worker does not know it")

// Add creates a connector, which then starts in its own time.
func (c *Connect) Add(ctx context.Context, name string, settings map[string]string) error {
	body, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	return c.retryRequest(ctx, http.MethodPut, "/connectors/"+name+"/config", body)
}

// Remove deletes a connector, and waits until the worker reports nothing of it.
func (c *Connect) Remove(ctx context.Context, name string) error {
	if err := c.retryRequest(ctx, http.MethodDelete, "/connectors/"+name, nil); err != nil {
		return err
	}
	return poll(ctx, name+" to stop", func(ctx context.Context) error {
		_, err := c.call(ctx, http.MethodGet, "/connectors/"+name+"/tasks/0/status", nil)
		switch {
		case errors.Is(err, errNoSuchResource):
			return nil
		case err == nil:
			return errors.New("it still has a task")
		}
		return err
	})
}

// Failure returns an error if the worker has exited, or if the connector's task has failed.
func (c *Connect) Failure(ctx context.Context, name string) error {
	reply, err := c.call(ctx, http.MethodGet, "/connectors/"+name+"/tasks/0/status", nil)
	if errors.Is(err, errNoSuchResource) {
		return nil // the task has yet to start
	} else if err != nil {
		return err
	}
	var status struct{ Trace string }
	if err := json.Unmarshal(reply, &status); err != nil {
		return fmt.Errorf("read the status of %s: %w", name, err)
	}
	if status.Trace != "" {
		return fmt.Errorf("the connector %s has failed: %s", name, status.Trace)
	}
	return nil
}

// Offsets returns the worker's JSON for the offsets that a connector has stored.
func (c *Connect) Offsets(ctx context.Context, name string) ([]byte, error) {
	return c.call(ctx, http.MethodGet, "/connectors/"+name+"/offsets", nil)
}

// retryRequest repeats a request, since the worker refuses any during its start or a rebalance.
func (c *Connect) retryRequest(ctx context.Context, method, path string, body []byte) error {
	return poll(ctx, "Kafka Connect to accept "+method+" "+path, func(ctx context.Context) error {
		_, err := c.call(ctx, method, path, body)
		return err
	})
}

func (c *Connect) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	if !c.worker.running() {
		return nil, permanentError{c.worker.withLog(errors.New("the worker has exited"))}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+address(c.worker.port)+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return reply, err
	}
	err = fmt.Errorf("%s %s: %s", method, path, reply)
	switch response.StatusCode {
	case http.StatusBadRequest:
		return nil, permanentError{err}
	case http.StatusNotFound:
		return nil, fmt.Errorf("%w: %w", err, errNoSuchResource)
	}
	return nil, err
}
