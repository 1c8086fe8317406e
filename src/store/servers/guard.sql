-- Fails unless a schema exists and is the present role's
DO $$
BEGIN
    PERFORM FROM (SELECT nspowner FROM pg_namespace WHERE nspname = '{schema}') AS schema(owner)
    WHERE {is_ours};
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = 'schema "{schema}" of a global index is missing, or belongs to another role',
            HINT = 'The view global_index.watermarks shows the index''s state and last error.';
    END IF;
END $$
