-- The role that postgresql.yaml logs in as. Run this as a superuser, in the database to be read.
CREATE ROLE agent LOGIN CONNECTION LIMIT 8;

-- Name single tables, columns or views here to show the agent less.
GRANT USAGE ON SCHEMA public TO agent;
GRANT SELECT ON ALL TABLES IN SCHEMA public TO agent;

-- Bounds what a sort may spill to disk. The role itself cannot raise it.
ALTER ROLE agent SET temp_file_limit = '256MB';
