-- One row for each order line. The tables' names are those of the task's inputs.
SELECT
    line.sales_order_detail_id,
    line.order_qty,
    line.unit_price,
    line.unit_price_discount,
    line.line_total,
    header.account_number,
    customer.company_name,
    customer.first_name,
    customer.last_name,
    customer.email_address,
    header.order_date,
    product.name AS product_name,
    model.name AS product_model,
    category.name AS product_category
FROM SalesOrderDetail AS line
LEFT JOIN SalesOrderHeader AS header USING (sales_order_id)
LEFT JOIN Customer AS customer USING (customer_id)
LEFT JOIN Product AS product USING (product_id)
LEFT JOIN ProductModel AS model USING (product_model_id)
LEFT JOIN ProductCategory AS category USING (product_category_id)
