-- The schema of pgmq.toml.
CREATE TABLE messages (
  msg_id bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY,
  read_count int NOT NULL DEFAULT 0,
  visible_at timestamptz NOT NULL,
  message jsonb
);
CREATE INDEX ON messages (visible_at);

CREATE FUNCTION send_message(body jsonb, due timestamptz) RETURNS bigint LANGUAGE sql AS $$
  INSERT INTO messages (message, visible_at) VALUES (body, due) RETURNING msg_id
$$;

CREATE FUNCTION read_messages(timeout_seconds int, max_count int) RETURNS SETOF messages LANGUAGE plpgsql AS $$
BEGIN
  RETURN QUERY
  WITH visible AS MATERIALIZED (
    SELECT msg_id FROM messages WHERE visible_at <= clock_timestamp() ORDER BY msg_id LIMIT max_count FOR UPDATE SKIP LOCKED)
  UPDATE messages SET visible_at = clock_timestamp() + make_interval(secs => timeout_seconds), read_count = read_count + 1
  WHERE msg_id = ANY(ARRAY(SELECT msg_id FROM visible)) RETURNING messages.*;
END
$$;
