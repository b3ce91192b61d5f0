-- One row for each table whose id is in $1. `CatalogTable` says what the columns mean.
SELECT
    t.oid::int8,
    nspname AS schema,
    t.relname AS name,
    pg_get_userbyid(t.relowner) AS owner,
    pg_has_role(t.relowner, 'USAGE') AS is_owned,
    coalesce(has_table_privilege(t.oid, 'SELECT') AND has_schema_privilege(t.relnamespace, 'USAGE'), false)
        AS is_readable,
    row_security_active(t.oid) AS has_row_security,
    tree.parts,

    -- A deferrable key can repeat within a transaction, and the server takes none as a replica identity.
    (SELECT json_build_object(
                'columns', (indkey::int2[])[0:indnkeyatts - 1],
                'constraint', (SELECT min(oid::int8) FROM pg_constraint
                               WHERE conrelid = t.oid AND conindid = indexrelid AND contype IN ('p', 'u')))
     FROM pg_index
     WHERE indrelid = t.oid AND indisvalid AND indimmediate
       AND CASE t.relreplident WHEN 'n' THEN false WHEN 'i' THEN indisreplident ELSE indisprimary END
     LIMIT 1
    ) AS key,

    (SELECT coalesce(json_agg(json_build_object(
                'name', a.attname,
                'number', a.attnum,
                'type_oid', a.atttypid::int8,
                'type_modifier', a.atttypmod,
                'dimensions', a.attndims,
                'generated', a.attgenerated,
                'has_default', a.atthasdef OR a.attidentity <> '' OR EXISTS (
                    SELECT FROM pg_attribute in_part
                    WHERE in_part.attrelid = ANY(tree.oids) AND in_part.attname = a.attname AND in_part.atthasmissing),
                'version', a.xmin::text::int8
            ) ORDER BY a.attnum), '[]')
     FROM pg_attribute a
     WHERE a.attrelid = t.oid AND a.attnum > 0 AND NOT a.attisdropped
    ) AS columns,

    (SELECT coalesce(json_object_agg(pubname, json_build_object(
                'id', member.oid::int8,
                'version', pg_publication.xmin::text::int8
            )), '{}')
     FROM pg_publication_rel member
     JOIN pg_publication ON pg_publication.oid = prpubid
     WHERE prrelid = t.oid
    ) AS memberships

FROM pg_class t
JOIN pg_namespace ON pg_namespace.oid = t.relnamespace
-- `pg_partition_tree` would lock each partition.
CROSS JOIN LATERAL (
    WITH RECURSIVE member(oid, kind, attached_by) AS (
        SELECT t.oid, t.relkind, NULL::int8
        UNION ALL
        SELECT child.oid, child.relkind, pg_inherits.xmin::text::int8
        FROM member
        JOIN pg_inherits ON inhparent = member.oid AND member.kind = 'p'
        JOIN pg_class child ON child.oid = inhrelid)
    SELECT array_agg(oid) AS oids,
           json_agg(json_build_object(
               'oid', oid::int8,
               'file', relfilenode::int8,
               'attachedBy', attached_by,
               'is_logged', relpersistence = 'p' AND kind <> 'f',
               'identity', relreplident
           ) ORDER BY oid) AS parts
    FROM member JOIN pg_class USING (oid)
) tree
WHERE t.oid = ANY($1::oid[])
ORDER BY nspname, t.relname
