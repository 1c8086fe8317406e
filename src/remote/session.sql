-- Settings of an own connection.  They override the remote role's, and one
-- that the server's version does not know is skipped.
SELECT pg_catalog.set_config(name, value, false)
FROM (VALUES ('search_path', 'pg_catalog'),
             ('timezone', 'UTC'),
             ('datestyle', 'ISO'),
             ('intervalstyle', 'postgres'),
             ('extra_float_digits', '3'),
             ('standard_conforming_strings', 'on'),
             ('array_nulls', 'on'),
             ('xmloption', 'content'),
             ('row_security', 'off'),
             ('default_transaction_isolation', 'read committed'),
             ('jit', 'off'),
             ('statement_timeout', '0'),
             ('lock_timeout', '0'),
             ('transaction_timeout', '0'),
             ('idle_in_transaction_session_timeout', '0'),
             ('idle_session_timeout', '0'),
             -- Locks must not long outlive a coordinator that has gone away.
             ('tcp_keepalives_idle', '10'),
             ('tcp_keepalives_interval', '5'),
             ('tcp_keepalives_count', '3'),
             ('client_connection_check_interval',
              CASE WHEN pg_catalog.version() OPERATOR(pg_catalog.~) 'Visual C|msvc|mingw|windows'
                   THEN '0' ELSE '250' END)) AS setting(name, value)
WHERE pg_catalog.current_setting(name, true) IS NOT NULL
